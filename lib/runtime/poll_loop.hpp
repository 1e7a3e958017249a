// The one loop that polls a core, in a daemon, in an application and in `perf`. These differ only
// in what the thread does between bursts, which an idle policy says.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <vector>

#include "engine/core.hpp"
#include "os/poller.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/paused_clock.hpp"

namespace spindrift::runtime {

using wire::CoreIndex;

class IdlePolicy : public Interface {
 public:
  /// The loop's thread calls this after each burst. It may sleep.
  virtual void after_burst(bool worked) = 0;
};

class PollLoop : NonMovable {
 public:
  /// This tags a descriptor whose only purpose is to end a sleep.
  static constexpr std::uint64_t wake_tag = 0;

  PollLoop();

  // Call these before the loop runs.

  void attach(engine::Core& core);
  void add_poller(net::PortPoller& poller) { pollers_.push_back(&poller); }
  /// The loop calls `publish` now and then between bursts, and before each sleep.
  void set_publisher(std::function<void()> publish) { publish_ = std::move(publish); }

  // Any thread may call these.

  engine::Core& core() const { return *core_; }
  /// Whatever is watched here ends the core's sleep.
  os::Poller& wakers() { return wakers_; }
  /// The watches let `poller` hear of the frames that arrive.
  std::list<os::Poller::Watch> watch_ports(os::Poller& poller) const;
  void wake() const;
  /// No burst begins after this.
  void stop();

  // These are for the control thread.

  /// Returns when the core has run the message.
  void call(FunctionRef message);
  void throw_if_failed() const;
  const Mailbox::Counters& message_counters() const { return mailbox_.counters(); }

  // These are for the thread that has the core.

  PausedClock& clock() { return clock_; }
  void run(IdlePolicy& policy);
  /// Takes a message if there is one, and runs a burst. Returns whether it did anything.
  bool run_once();
  /// Polls the core, and moves the frames behind its ports. A message may call it too.
  bool burst();
  void set_failure(std::exception_ptr failure);
  /// Serves messages and nothing else until it is stopped, for a core that has failed.
  void run_messages();
  /// Returns when a core that has nothing to do must look again.
  Instant next_deadline(Instant now);
  void publish();
  /// Waits until a message comes or the poller, which must hear the wakers, has an event. Returns
  /// false if the time ran out first.
  bool wait(os::Poller& poller, std::optional<Duration> timeout);

 private:
  engine::Core* core_ = nullptr;
  std::vector<net::PortPoller*> pollers_;
  std::function<void()> publish_;
  Instant next_publication_{};
  PausedClock clock_;
  os::Poller wakers_;
  os::Poller::Watch alarm_;
  std::atomic<bool> is_waiting_ = false;
  std::atomic<bool> is_stopped_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> has_failed_ = false;
  Mailbox mailbox_;
};

}  // namespace spindrift::runtime
