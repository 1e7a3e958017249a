#pragma once

#include <algorithm>
#include <limits>

#include "congestion/controller.hpp"

namespace spindrift::congestion {

/// Holds a sender to its controller's rate. A polling loop comes round late, so a sender may make
/// up for a little time that it did not use.
class Pacer {
 public:
  explicit Pacer(Controller& controller) : controller_(controller) {}

  /// Call before credit(), in each burst.
  void refill(Instant now) {
    controller_.on_time(now);
    const auto rate = controller_.pacing_rate();
    if (!rate) {
      credit_ = unlimited;
      return;
    }
    opens_ = std::max(opens_, now - longest_arrears);
    credit_ = now < opens_ ? 0 : 1 + static_cast<Bytes>(rate->bytes_in(now - opens_));
  }

  /// A packet may start while this is above zero.
  Bytes credit() const { return credit_; }

  void spend(Bytes size) {
    controller_.on_sent(size);
    if (const auto rate = controller_.pacing_rate(); rate && credit_ != unlimited) {
      opens_ += rate->time_for(size);
      credit_ -= size;
    }
  }

  /// When to refill.
  Instant deadline() const { return credit_ > 0 ? never : opens_; }

 private:
  static constexpr Bytes unlimited = std::numeric_limits<Bytes>::max();
  static constexpr Duration longest_arrears = 50us;

  Controller& controller_;
  Instant opens_{};
  Bytes credit_ = unlimited;
};

}  // namespace spindrift::congestion
