#pragma once

#include <cstdint>
#include <vector>

#include "wire/steering.hpp"

namespace spindrift::spray {

/// A channel has this many source ports, unless fewer are pinned.
inline constexpr std::size_t max_paths = 64;

enum class PathPolicy : std::uint8_t {
  adaptive,
  oblivious,  // Each path is taken in turn, whatever becomes of the packets.
  single,     // One path is taken until it fails.
  pinned,     // The choice is adaptive, among the pinned ports.
};

struct PathSettings {
  PathPolicy policy = PathPolicy::adaptive;
  /// If there are any, only these ports are used. Their low bits are zero, and are set to the
  /// receiving core.
  std::vector<std::uint16_t> pinned_ports{};

  bool lacks_ports() const { return policy == PathPolicy::pinned && pinned_ports.empty(); }
  std::uint16_t any_port(wire::CoreIndex receiver, std::uint64_t entropy) const {
    if (pinned_ports.empty()) return wire::source_port_for(receiver, entropy);
    return pinned_ports[entropy % pinned_ports.size()] | receiver;
  }
};

}  // namespace spindrift::spray
