#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/non_movable.hpp"
#include "base/units.hpp"

namespace spindrift {

class Timer;

/// A binary heap of armed timers. Arming cannot fail: a timer for which the heap cannot grow goes
/// on an overflow list, and may then fire a little late.
class TimerQueue : NonMovable {
 public:
  Instant next_deadline() const;
  /// Fires the timers that are due, earliest first. Returns whether there were any.
  bool fire(Instant now);
  std::uint64_t allocation_failures() const { return allocation_failures_; }

 private:
  friend class Timer;

  void place(Timer& timer, std::size_t index);
  void sift(Timer& timer);
  void remove(Timer& timer);
  bool is_in_heap(const Timer& timer) const;
  static Timer* next_of(const Timer& timer);
  static void link(Timer& timer, Timer* next);
  [[gnu::cold]] void remove_from_overflow(Timer& timer);
  [[gnu::cold]] void fire_overflow(Instant now);

  std::vector<Timer*> heap_;
  Timer* overflow_ = nullptr;
  Timer* overdue_ = nullptr;  // taken from the overflow, and about to fire
  Instant overflow_deadline_ = never;
  std::uint64_t allocation_failures_ = 0;
};

/// Deadlines mostly move later, packet by packet. A timer is therefore only ever moved earlier,
/// and its owner checks, when it fires, whether anything is really due.
class Timer : public Interface {
 public:
  explicit Timer(TimerQueue& queue) : queue_(queue) {}
  ~Timer() override;

  void wake_by(Instant deadline);

 private:
  friend class TimerQueue;

  virtual void on_timer(Instant now) = 0;

  TimerQueue& queue_;
  Instant deadline_ = never;
  std::uintptr_t index_ = 0;  // in the heap, or else the address of the next timer on its list
};

}  // namespace spindrift
