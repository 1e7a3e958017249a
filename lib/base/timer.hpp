#pragma once

#include <cstddef>
#include <vector>

#include "base/pinned.hpp"
#include "base/units.hpp"

namespace spindrift {

class Timer;

/// A binary heap of armed timers.
class TimerQueue : Pinned {
 public:
  Instant next_deadline() const;
  /// Fires the timers that are due, earliest first. Returns whether there were any.
  bool fire(Instant now);

 private:
  friend class Timer;

  void place(Timer& timer, std::size_t index);
  void sift(Timer& timer);
  void remove(Timer& timer);

  std::vector<Timer*> heap_;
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
  std::size_t index_ = 0;
};

}  // namespace spindrift
