#pragma once

#include <algorithm>
#include <optional>

#include "base/units.hpp"

namespace spindrift::spray {

/// How long a packet that has been overtaken may still arrive. It is learnt from the packets that
/// did, widened by each needless resend, and slowly forgotten.
class ReorderMargin {
 public:
  /// Overtaken by a packet on another path.
  Duration across_paths(Duration round_trip) const {
    const Duration seen = lateness_.value_or(round_trip);
    return std::clamp(seen + seen / 4, round_trip / 4, 4 * round_trip) + penalty_;
  }
  /// Overtaken on its own path, which should not happen at all.
  Duration on_one_path() const { return penalty_; }

  void on_late_arrival(Duration lateness, Duration round_trip) {
    lateness_ = std::clamp(lateness, lateness_.value_or(round_trip),
                           std::max(4 * round_trip, lateness_.value_or(round_trip)));
  }

  void on_needless_resend(Instant now, Duration round_trip) {
    if (now - widened_at_ < round_trip) return;
    widened_at_ = now;
    penalty_ = std::min(std::max(2 * penalty_, round_trip / 4), 8 * round_trip);
  }

  void age(Instant now, Duration round_trip) {
    if (now - aged_at_ < round_trip) return;
    aged_at_ = now;
    lateness_ = scaled(lateness_.value_or(round_trip), memory);
    penalty_ = penalty_ < round_trip / 16 ? Duration{} : scaled(penalty_, memory);
  }

 private:
  static constexpr double memory = 63.0 / 64;  // kept after each round trip

  std::optional<Duration> lateness_;
  Duration penalty_{};
  Instant widened_at_{};
  Instant aged_at_{};
};

}  // namespace spindrift::spray
