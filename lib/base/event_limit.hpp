#pragma once

#include "base/units.hpp"

namespace spindrift {

/// Admits so many events in each period, for what a stranger can cause.
class EventLimit {
 public:
  EventLimit(int count, Duration period) : max_(count), period_(period) {}

  bool is_in_period(Instant now) const { return now < period_end_; }
  bool admits(Instant now) {
    if (!is_in_period(now)) {
      period_end_ = now + period_;
      count_ = 0;
    }
    if (count_ == max_) return false;
    ++count_;
    return true;
  }

 private:
  int max_;
  int count_ = 0;
  Duration period_;
  Instant period_end_{};
};

}  // namespace spindrift
