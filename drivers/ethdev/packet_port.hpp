// DPDK's af_packet driver, made fit to share an interface.
#pragma once

#include <memory>

#include "engine/network.hpp"
#include "ethdev/port.hpp"
#include "kernel/interfaces.hpp"

namespace spindrift::ethdev {

inline constexpr std::uint16_t packet_frame_limit = 4096 + engine::largest_ip_overhead;

std::unique_ptr<Port> open_packet_port(const kernel::NetworkInterface& interface,
                                       std::uint16_t queues, MbufPool& pool);
/// `sockets` are the driver's, by queue.
void start_packet_port(const Port& port, std::span<const int> sockets);

}  // namespace spindrift::ethdev
