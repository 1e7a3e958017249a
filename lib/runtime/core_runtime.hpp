// An engine with its threads: a poll loop for each core, and a control thread, which is the caller.
#pragma once

#include <deque>
#include <functional>
#include <thread>

#include "engine/engine.hpp"
#include "runtime/idle_policies.hpp"

namespace spindrift::runtime {

class CoreRuntime final : engine::Messenger {
 public:
  /// While this lives, each core polls on a thread of its own. At other times a message runs on the
  /// thread that sends it.
  class Threads : NonMovable {
   public:
    /// `prepare` runs first on each thread.
    Threads(CoreRuntime& runtime, Idle idle, const std::function<void(CoreIndex)>& prepare);
    ~Threads() { stop(); }

   private:
    void stop();

    CoreRuntime& runtime_;
    std::vector<std::jthread> threads_;
  };

  explicit CoreRuntime(std::size_t cores, const engine::BufferLimits& limits = {});

  engine::Engine& engine() { return engine_; }
  PollLoop& loop(CoreIndex core) { return loops_[core]; }
  /// Says whether other threads run the loops, for an owner that starts them itself.
  void set_running(bool is_running);

  void wake_control_thread() override;

  // These are for the control thread.

  /// The poller watches the control thread's alarm, under the tag PollLoop::wake_tag.
  os::Poller& control_poller() { return control_poller_; }
  /// Waits on that poller, up to the timeout if there is one, and runs what the cores have posted
  /// and the timers that are due. Throws what a core has failed with.
  std::span<const epoll_event> wait_for_events(std::optional<Duration> timeout);
  void read_control_clock() { engine_.control().set_time(control_clock_.now()); }

 private:
  void deliver(CoreIndex core, FunctionRef message) override;
  std::vector<net::Clock*> clocks();
  void run_core(CoreIndex core, Idle idle, const std::function<void(CoreIndex)>& prepare);

  std::deque<PollLoop> loops_;
  PausedClock control_clock_;
  os::Poller control_poller_;
  os::Poller::Watch control_alarm_;
  bool is_running_ = false;
  engine::Engine engine_;
};

}  // namespace spindrift::runtime
