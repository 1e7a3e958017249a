#pragma once

#include <algorithm>
#include <atomic>

#include "base/units.hpp"

namespace spindrift::sched {

/// This is a token bucket that several cores draw on without a lock. It is one number: the time up
/// to which what has been sent is paid for. All cores must give it the time of one clock.
class RateLimit {
 public:
  /// What has gone unused for up to `depth` can be made up for.
  RateLimit(BitRate rate, Duration depth) : rate_(rate), depth_(depth) {}

  /// A core that draws meanwhile may see one of the two new values and not yet the other.
  void set(BitRate rate, Duration depth) {
    rate_ = rate;
    depth_ = depth;
  }
  Duration depth() const { return depth_.load(std::memory_order_relaxed); }
  Instant paid_until() const { return paid_until_.load(std::memory_order_relaxed); }

  /// A packet may start while this is above zero.
  Bytes credit(Instant now) const {
    const Duration unused = std::min(now - paid_until(), depth());
    return unused < Duration{} ? 0 : 1 + static_cast<Bytes>(rate().bytes_in(unused));
  }

  void spend(Bytes size, Instant now) {
    const Duration cost = rate().time_for(size);
    Instant before = paid_until();
    // What cannot be held back, such as acknowledgements, must not run up a deficit without end.
    while (before - now < max_deficit &&
           !paid_until_.compare_exchange_weak(before, std::max(before, now - depth()) + cost,
                                              std::memory_order_relaxed)) {
    }
  }

 private:
  static constexpr Duration max_deficit = 100ms;

  BitRate rate() const { return rate_.load(std::memory_order_relaxed); }

  std::atomic<BitRate> rate_;
  std::atomic<Duration> depth_;
  std::atomic<Instant> paid_until_{};
};

}  // namespace spindrift::sched
