#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "base/random.hpp"
#include "congestion/controller.hpp"

namespace spindrift::congestion {

/// The pacer holds a sender to its controller's rate. It counts bytes owed, not a time to wait, so
/// a new rate also applies to the gap that has begun, and rounding never adds up. A polling loop
/// comes round late, and may make up for that much time and no more.
class Pacer {
 public:
  Pacer(Controller& controller, Duration lateness)
      : controller_(&controller), lateness_(lateness) {}

  /// Call it before credit(), in each burst.
  void refill(Instant now) {
    controller_->on_time(now);
    const auto rate = controller_->pacing_rate();
    // The time since the last refill passed at the rate that held then.
    const double earned = rate_.bytes_in(now - std::exchange(refilled_at_, now));
    rate_ = rate.value_or(BitRate{0});
    balance_ = std::exchange(is_paced_, rate.has_value()) && is_paced_
                   ? std::min(balance_ + earned, rate_.bytes_in(lateness_ + 1ns))
                   : 0;
    if (now >= forgiven_at_) balance_ = std::max(balance_, 0.0);
  }

  /// A packet may start while this is above zero.
  Bytes credit() const {
    if (!is_paced_) return std::numeric_limits<Bytes>::max();
    return balance_ < 0 ? 0 : 1 + static_cast<Bytes>(balance_);
  }

  /// Returns how much may leave back to back.
  Bytes max_burst() const {
    return is_paced_ ? static_cast<Bytes>(rate_.bytes_in(lateness_))
                     : std::numeric_limits<Bytes>::max();
  }

  void spend(Bytes size) {
    controller_->on_sent(size);
    balance_ -= static_cast<double>(size);
    if (size == 0 || !is_paced_) return;
    // The gap is random, or the thousands of senders of an incast would all come back together.
    const std::uint64_t seed = refilled_at_.time_since_epoch().count();
    forgiven_at_ = refilled_at_ + max_gap - Random{seed}.up_to(max_gap * 3 / 4);
  }

  /// Returns when to refill.
  Instant deadline() const {
    if (credit() > 0) return never;
    const double seconds = std::min(-balance_ / rate_.bytes_in(1s), 1.0);
    return std::min(refilled_at_ + scaled(1s, seconds) + 1ns, forgiven_at_);
  }

 private:
  /// No gap is longer, whatever the rate, or a peer that awaits a response would run out of RC's
  /// retries.
  static constexpr Duration max_gap = 16ms;

  Controller* controller_;
  Duration lateness_;
  bool is_paced_ = false;
  BitRate rate_{0};
  Instant refilled_at_{};
  Instant forgiven_at_{};
  double balance_ = 0;
};

}  // namespace spindrift::congestion
