#pragma once

#include <array>
#include <cstdint>

#include "base/units.hpp"

namespace spindrift {

/// A link's rate in InfiniBand's terms of lanes and their speed, as Linux picks them for Ethernet.
struct LinkSpeed {
  double gigabits;
  std::uint8_t width_code;
  std::uint8_t speed_code;
  const char* name;

  /// The slowest that is at least as fast.
  static constexpr LinkSpeed of(BitRate rate) {
    constexpr std::array<LinkSpeed, 7> speeds{{{2.5, 1, 1, "1X SDR"},
                                               {10, 1, 4, "1X QDR"},
                                               {25, 1, 32, "1X EDR"},
                                               {40, 2, 4, "4X QDR"},
                                               {50, 1, 64, "1X HDR"},
                                               {100, 2, 32, "4X EDR"},
                                               {200, 2, 64, "4X HDR"}}};
    for (const LinkSpeed& speed : speeds) {
      if (rate.bits_per_second() <= speed.gigabits * 1e9) return speed;
    }
    return speeds.back();
  }
};

}  // namespace spindrift
