// The idle policy of a core inside an application. The application's own calls run its bursts, and
// a thread of its own stands in while the application is away. Whoever holds the mutex has the
// core.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "runtime/idle_policies.hpp"

namespace spindrift::host {

class InProcessCore final : runtime::IdlePolicy {
 public:
  /// `on_acquired` runs on whichever thread is about to work on the core.
  InProcessCore(runtime::PollLoop& loop, void (*on_acquired)());

  /// The stand-in thread calls this. It returns when the loop has been stopped, and keeps the core.
  void run();

  // These are for the application's threads, which never wait for one another.

  /// Runs one burst, unless another thread is at work. Gives the CPU away if there has long been
  /// nothing to do.
  void drive();
  /// Says that the application may be about to block.
  void expect_absence();

 private:
  class Visit;
  using RealClock = std::chrono::steady_clock;

  /// The state of the stand-in thread.
  enum class State : std::uint8_t {
    watchful,  // Every frame and doorbell wakes it, as they wake a daemon's core.
    resting,   // Only a message wakes it, and it looks now and then whether the calls have stopped.
  };

  void after_burst(bool worked) override;
  void acquire();
  /// Returns how long the thread may sleep, or nothing if it is to rest.
  std::optional<Duration> plan_absence(bool is_busy);
  void rest();

  runtime::PollLoop& loop_;
  engine::Core& core_;
  void (*on_acquired_)();

  std::mutex mutex_;
  Duration sleep_{};  // The stand-in has set out to sleep for this long.
  unsigned idle_bursts_ = 0;

  std::atomic<bool> is_wanted_by_stand_in_ = false;
  std::atomic<bool> was_called_ = false;
  std::atomic<bool> may_block_ = false;
  std::atomic<State> state_ = State::watchful;

  // Only the stand-in uses these.
  // It hears the loop's wakers, and also the ports, which a resting thread ignores.
  os::Poller everything_;
  std::list<os::Poller::Watch> watches_;
  bool has_seen_call_ = false;  // A call has come since the stand-in last gave the core up.
  Duration spin_{};
  Instant acquired_at_{};
  Instant busy_at_{};
  RealClock::time_point last_call_;  // It is only approximate.
  RealClock::time_point rested_from_;
  RealClock::time_point watch_until_;
  Duration watch_{};
};

}  // namespace spindrift::host
