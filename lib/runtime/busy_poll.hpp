// Decides whether a core that has run out of work looks again, yielding its CPU in between, or
// sleeps. A sleep costs a wake-up and a timer, which in a virtual machine take longer than a
// message does.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/units.hpp"

namespace spindrift::runtime {

class BusyPoll {
 public:
  static constexpr Duration window = 200us;
  /// A yield that takes this long has met a thread that does not yield back. Only a sleeper, when
  /// woken, is let in before such a thread.
  static constexpr Duration min_stall = 500us;

  void on_work() {
    if (state_ == State::polling) credit_ = std::min(credit_ + gain_per_hit, max_credit);
    state_ = State::working;
  }

  /// Call after a burst that found nothing.
  void on_idle(Instant now) {
    if (state_ == State::working) {
      state_ = credit_ >= 0 && now >= suspended_until_ ? State::polling : State::sleeping;
      idle_since_ = now;
      if (credit_ < 0) ++credit_;
    } else if (state_ == State::polling && now - idle_since_ >= window) {
      credit_ -= cost_per_miss;
      state_ = State::sleeping;
    }
  }

  bool is_polling() const { return state_ == State::polling; }

  void on_yielded(Instant start, Instant end) {
    if (end - start < min_stall) return;
    const bool has_recurred = start - suspended_until_ < max_recurrence;
    suspension_ = has_recurred ? std::min(4 * suspension_, max_suspension) : min_suspension;
    suspended_until_ = end + suspension_;
    state_ = State::sleeping;
  }

 private:
  enum class State : std::uint8_t { working, polling, sleeping };

  /// Polling goes on while eight windows end in work for each that does not. Otherwise it is tried
  /// after one burst in 64, so that sparse traffic costs little.
  static constexpr int gain_per_hit = 8;
  static constexpr int cost_per_miss = 64;
  static constexpr int max_credit = 256;
  /// On a crowded machine each try loses a time slice, so tries become rare.
  static constexpr Duration max_recurrence = 10ms;
  static constexpr Duration min_suspension = 4ms;
  static constexpr Duration max_suspension = 1s;

  State state_ = State::sleeping;
  int credit_ = 0;
  Instant idle_since_{};
  Instant suspended_until_{};
  Duration suspension_ = min_suspension;
};

}  // namespace spindrift::runtime
