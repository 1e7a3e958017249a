// DPDK's af_packet driver, made fit to share an interface.
#pragma once

#include <memory>

#include "net/dpdk/ethdev.hpp"
#include "net/route_resolver.hpp"
#include "netlink/interfaces.hpp"

namespace spindrift::dpdk {

inline constexpr std::uint16_t packet_frame_limit = 4096 + wire::max_ip_overhead;

/// Each queue has two rings, one after the other in memory: for receiving, then for sending.
struct PacketRing {
  /// The driver's default would cut RoCE's largest frames short, without a word.
  static constexpr std::size_t frame_size = 4352;

  /// The driver locks the rings in memory, so the user's limit may shorten them.
  static PacketRing max_for(std::size_t queues);
  std::size_t size() const { return frames * frame_size; }

  std::size_t frames = 0;
};

std::unique_ptr<Ethdev> open_packet_port(const netlink::NetworkInterface& interface,
                                         std::uint16_t queues, PacketRing ring, MbufPool& pool);
/// `sockets` are the driver's own, one for each queue.
void start_packet_port(const Ethdev& port, std::span<const int> sockets);

}  // namespace spindrift::dpdk
