#include "runtime/core_runtime.hpp"

#include <pthread.h>

#include "os/alarm.hpp"
#include "os/entropy.hpp"

namespace spindrift::runtime {

CoreRuntime::Threads::Threads(CoreRuntime& runtime, Idle idle,
                              const std::function<void(CoreIndex)>& prepare)
    : runtime_(runtime) {
  runtime.set_running(true);
  try {
    for (const auto& core : runtime.engine_.cores())
      threads_.emplace_back(&CoreRuntime::run_core, &runtime, core->index, idle, prepare);
  } catch (...) {
    stop();
    throw;
  }
}

void CoreRuntime::Threads::stop() {
  for (PollLoop& loop : runtime_.loops_) loop.stop();
  threads_.clear();
  runtime_.set_running(false);
}

CoreRuntime::CoreRuntime(std::size_t cores, const engine::BufferLimits& limits)
    : loops_(cores),
      control_alarm_(control_poller_, os::create_alarm(), PollLoop::wake_tag,
                     os::Poller::Trigger::edge),
      engine_(clocks(), os::random_bits(), limits, this) {
  for (const auto& core : engine_.cores()) loops_[core->index].attach(*core);
  engine_.control().context().random.set_entropy(os::random_bits);
  read_control_clock();
}

std::vector<net::Clock*> CoreRuntime::clocks() {
  std::vector<net::Clock*> each;
  each.reserve(loops_.size());
  for (PollLoop& loop : loops_) each.push_back(&loop.clock());
  return each;
}

void CoreRuntime::set_running(bool is_running) {
  is_running_ = is_running;
  if (is_running) return;
  for (const auto& core : engine_.cores()) core->set_owner({});
}

void CoreRuntime::run_core(CoreIndex core, Idle idle,
                           const std::function<void(CoreIndex)>& prepare) {
  PollLoop& loop = loops_[core];
  try {
    ::pthread_setname_np(::pthread_self(), ("core-" + std::to_string(core)).c_str());
    prepare(core);
    loop.run(*create_idle_policy(idle, loop));
  } catch (...) {
    loop.set_failure(std::current_exception());
    wake_control_thread();
    loop.run_messages();
  }
}

void CoreRuntime::deliver(CoreIndex core, FunctionRef message) {
  if (is_running_) return loops_[core].call(message);
  engine_.cores()[core]->read_clock();
  message();
}

void CoreRuntime::wake_control_thread() { os::ring(control_alarm_.descriptor()); }

std::span<const epoll_event> CoreRuntime::wait_for_events(std::optional<Duration> timeout) {
  engine::ControlPlane& control = engine_.control();
  read_control_clock();
  if (const Instant next = control.next_deadline(); next != never)
    timeout =
        std::clamp(next - control.context().now, Duration{}, timeout.value_or(Duration::max()));
  control_clock_.expect_sleep(timeout);
  const auto events = control_poller_.wait(timeout);
  for (const PollLoop& loop : loops_) loop.throw_if_failed();
  read_control_clock();
  control.poll();
  return events;
}

}  // namespace spindrift::runtime
