// This file has what SRD needs of one core's part of a device.
#pragma once

#include "spray/channel.hpp"
#include "transport/context.hpp"
#include "wire/srd.hpp"

namespace spindrift::srd {

using transport::WorkRequest;

class QueuePair;

class Host : public Interface {
 public:
  virtual wire::PacketPool& pool() = 0;
  virtual std::uint32_t mtu() const = 0;
  /// Returns null if there are too many channels. Throws if there is no memory.
  virtual spray::Channel* channel_to(const transport::Destination& destination, wire::Qpn peer) = 0;
  virtual QueuePair* find_srd(wire::Qpn number) const = 0;
};

struct Services {
  Host& host;
  const Instant& now;
  TimerQueue& timers;
  transport::Counters& counters;

  /// Returns the largest payload behind a header of that size, which is the lesser of the two
  /// ports' MTUs or, on a link with no byte to spare, half of it. The channel must be open.
  std::uint32_t block_size(const spray::Channel& channel,
                           std::size_t header_size = wire::srd_header_size) const {
    constexpr std::uint32_t smallest = transport::mtu_bytes(IBV_MTU_256) / 2;
    std::uint32_t size = host.mtu();
    while (size > smallest && !channel.can_carry(header_size + size)) size /= 2;
    return size;
  }
};

}  // namespace spindrift::srd
