// A packet names the polling core that it is for. See doc/protocol.md.
#pragma once

#include <cstddef>
#include <cstdint>

#include "wire/frame.hpp"
#include "wire/segment.hpp"

namespace spindrift::wire {

using CoreIndex = std::uint8_t;

/// The core is in the low bits of a queue pair's number, and of a channel packet's source port.
/// Their count is the same for every engine, so that a peer need not ask how many cores there are.
inline constexpr unsigned core_bits = 4;
inline constexpr std::size_t max_cores = 1U << core_bits;

constexpr CoreIndex core_of(Qpn number) {
  return static_cast<CoreIndex>(static_cast<std::uint32_t>(number) % max_cores);
}

constexpr CoreIndex core_of_port(std::uint16_t source_port) {
  return static_cast<CoreIndex>(source_port % max_cores);
}

constexpr std::uint16_t source_port_for(CoreIndex receiver, std::uint64_t entropy) {
  return source_port_from(entropy << core_bits | receiver);
}

/// Returns the core of the receiving engine that wants a unicast frame, if it has that many.
CoreIndex receiver_of(const Frame& frame);

}  // namespace spindrift::wire
