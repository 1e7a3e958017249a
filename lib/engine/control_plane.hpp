// How the control thread and the cores reach each other.
//
// The control thread sends a core one message at a time, and waits while the core runs it between
// two bursts. So messages never overlap each other or the control thread's own work, and what only
// those two change needs no lock. A core never waits: it posts, and goes on.
//
// The simulator runs everything on one thread, where messages and posts are plain calls.
#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "base/allocation.hpp"
#include "base/function_ref.hpp"
#include "base/mpsc_queue.hpp"
#include "cm/context.hpp"
#include "engine/core.hpp"

namespace spindrift::engine {

/// Carries messages between the threads of an engine that has several.
class Messenger : public Interface {
 public:
  /// Returns when the core has run the message, and throws what that has thrown.
  virtual void deliver(CoreIndex core, FunctionRef message) = 0;
  /// Any thread may call this.
  virtual void wake_control_thread() = 0;
};

class ControlPlane : NonMovable {
 public:
  /// Work on many objects is cut into messages for no more than this many.
  static constexpr std::size_t max_slice = 128;

  /// Limits how many posts of one kind may wait. It must outlive them.
  struct Budget {
    std::size_t limit;
    std::atomic<std::size_t> used = 0;
  };

  /// Without a messenger it shares the first core's time, timers and random numbers.
  ControlPlane(const Core::All& cores, Messenger* messenger, std::uint64_t seed);

  // These are for the control thread.

  /// Runs the message on that core, and returns its result.
  template <class Message>
  std::invoke_result_t<Message> call(CoreIndex core, const Message& message) {
    using Result = std::invoke_result_t<Message>;
    if constexpr (std::is_void_v<Result>) {
      deliver(core, message);
    } else {
      std::optional<Result> result;
      deliver(core, [&] { result.emplace(message()); });
      return std::move(*result);
    }
  }

  /// Waits for a grace period: afterwards no core is in a burst that had begun before.
  void synchronize();

  /// Drops the posts that wait under the budget, for an owner that is about to go.
  void withdraw(const Budget& budget);

  /// Holds the control thread's time, timers and random numbers.
  const cm::Context& context() const { return context_; }
  void set_time(Instant now) { now_ = now; }
  /// Runs some of what the cores have posted, and the timers that are due.
  void poll();
  Instant next_deadline();

  // These are for any thread.

  /// Has the control thread run the task soon. Returns false if the budget is spent, or if there is
  /// no memory.
  bool post(Budget& budget, auto&& task) {
    if (messenger_ == nullptr) {
      task();
      return true;
    }
    if (++budget.used > budget.limit || !try_allocating([&] { posts_.push({task, &budget}); })) {
      --budget.used;
      return false;
    }
    wake();
    return true;
  }

  void wake() {
    if (messenger_ != nullptr) messenger_->wake_control_thread();
  }

  /// Returns the control thread's count, as of its last poll().
  std::uint64_t allocation_failures() const {
    return failures_seen_.load(std::memory_order_relaxed);
  }

 private:
  struct Post {
    std::function<void()> task;
    Budget* budget;
  };

  void deliver(CoreIndex core, FunctionRef message);

  const Core::All& cores_;
  Messenger* messenger_;
  Instant now_{};
  TimerQueue timers_;
  Random random_;
  std::uint64_t failures_ = 0;
  std::atomic<std::uint64_t> failures_seen_ = 0;
  cm::Context context_;
  MpscQueue<Post> posts_;
};

}  // namespace spindrift::engine
