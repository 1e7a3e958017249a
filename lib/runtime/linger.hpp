// An engine that is about to end still owes its peers the ACKs of what its applications received.
#pragma once

#include <algorithm>

#include "engine/engine.hpp"

namespace spindrift::runtime {

inline constexpr Duration min_linger = 250ms;

// The cores must stand still for these.

/// Whether its peers have acknowledged all that it has sent.
inline bool has_nothing_in_flight(const engine::Engine& engine) {
  return std::ranges::all_of(engine.cores(),
                             [](const auto& core) { return core->spray.retained.used == 0; });
}

/// How long it is worth waiting for that: time for a few resends on its longest path.
inline Duration linger_time(const engine::Engine& engine) {
  Duration longest{};
  for (const auto& device : engine.devices()) {
    for (const auto& slice : device->slices()) {
      for (const spray::ChannelStatus& channel : slice->endpoint().status())
        longest = std::max(longest, channel.round_trip);
    }
  }
  return min_linger + std::min<Duration>(8 * longest, 2s);
}

}  // namespace spindrift::runtime
