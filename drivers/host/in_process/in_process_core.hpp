// A core inside an application. The application's own calls run its bursts, and a thread of its own
// serves the control socket and stands in while the application is away.
//
// That thread is either *watchful*, and woken by every frame and doorbell as a daemon's core is, or
// *resting*: nothing but the socket wakes it, and it looks now and then whether the calls have
// stopped.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "runtime/core_runtime.hpp"

namespace spindrift::host {

class InProcessCore : NonMovable {
 public:
  /// The crew has one core. `begin_turn` runs on whichever thread is about to work on it.
  InProcessCore(runtime::CoreRuntime& runtime, std::vector<net::PortPoller*> pollers,
                void (*begin_turn)());

  /// The core's own thread. `serve` answers the socket, without waiting.
  [[noreturn]] void run(const std::function<void()>& serve);

  // For the application's threads. These never wait for one another.
  /// One burst, unless another thread is at work. Gives the CPU away if there is long nothing to
  /// do.
  void drive();
  /// The application may be about to block.
  void expect_absence();
  /// Runs bursts until `is_done` or the limit, and then `finish`, if it got a turn at all.
  void linger(Duration limit, const std::function<bool()>& is_done,
              const std::function<void()>& finish);

 private:
  class Turn;

  bool pump();
  bool burst();
  /// Returns whether there is more to do.
  bool work_a_while();
  /// Returns how long the thread may sleep, or nothing if it is to rest.
  std::optional<Duration> stand_in(const std::function<void()>& serve);
  void rest();

  runtime::CoreRuntime& runtime_;
  engine::Core& core_;
  runtime::PausedClock& clock_;
  std::vector<net::PortPoller*> pollers_;
  void (*begin_turn_)();

  std::mutex turn_;
  Duration sleep_{};  // that the thread has set out on
  unsigned idle_bursts_ = 0;
  std::atomic<bool> thread_wants_turn_ = false;
  std::atomic<bool> was_called_ = false;
  std::atomic<bool> may_block_ = false;
  std::atomic<bool> is_resting_ = false;

  // The thread's own.
  os::Poller everything_;  // the crew's poller, and the ports that only a watchful thread hears
  std::list<os::Poller::Watch> watches_;
  std::chrono::steady_clock::time_point last_call_;  // roughly
  std::chrono::steady_clock::time_point rested_from_;
  std::chrono::steady_clock::time_point watch_until_;
  Duration watch_{};
  Instant busy_at_{};
};

}  // namespace spindrift::host
