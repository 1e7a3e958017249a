#pragma once

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace spindrift::spray {

/// The margin is how long a packet that has been overtaken may still arrive. It is learnt from the
/// packets that did, widened by each needless resend, and slowly forgotten.
class ReorderMargin {
 public:
  explicit ReorderMargin(Duration first_guess) : first_guess_(first_guess) {}

  /// This applies to a packet that one on another path has overtaken.
  Duration across_paths(Duration round_trip) const {
    const Duration least = is_informed_ ? round_trip / 4 : std::max(round_trip, first_guess_);
    return std::max(lateness_ + lateness_ / 4, least) + penalty_;
  }
  /// This applies to a packet overtaken on its own path, which should not happen at all.
  Duration on_one_path() const { return penalty_; }

  void on_late_arrival(Duration lateness, Duration round_trip) {
    // More than this is a host that was descheduled, not a slow path.
    const Duration credible = std::max(4 * round_trip, is_informed_ ? Duration{} : first_guess_);
    lateness_ = std::max(lateness_, std::min(lateness, credible));
  }

  /// The first answers come from the fastest paths. Only a whole flight shows the slowest.
  void on_first_flight_answered(Duration round_trip) {
    if (!std::exchange(is_informed_, true)) lateness_ = std::max(lateness_, round_trip);
  }

  void on_needless_resend(Instant now, Duration round_trip) {
    if (now - widened_at_ < round_trip) return;
    widened_at_ = now;
    penalty_ = std::min(std::max(2 * penalty_, round_trip / 4), 8 * round_trip);
  }

  void age(Instant now, Duration round_trip) {
    if (now - aged_at_ < round_trip) return;
    aged_at_ = now;
    lateness_ = scaled(lateness_, memory);
    penalty_ = penalty_ < round_trip / 16 ? Duration{} : scaled(penalty_, memory);
  }

 private:
  static constexpr double memory = 63.0 / 64;  // This share is kept after each round trip.

  Duration first_guess_;
  Duration lateness_{};
  Duration penalty_{};
  Instant widened_at_{};
  Instant aged_at_{};
  bool is_informed_ = false;
};

}  // namespace spindrift::spray
