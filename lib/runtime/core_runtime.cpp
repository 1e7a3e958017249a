#include "runtime/core_runtime.hpp"

#include <list>
#include <thread>

#include "os/alarm.hpp"
#include "os/entropy.hpp"
#include "os/scheduling.hpp"
#include "runtime/busy_poll.hpp"

namespace spindrift::runtime {
namespace {

using Trigger = os::Poller::Trigger;

/// How long a busy engine may leave its socket unread.
constexpr Duration control_interval = 200us;

std::list<os::Poller::Watch> watch_ports(os::Poller& poller,
                                         std::span<net::PortPoller* const> pollers,
                                         wire::CoreIndex core) {
  std::list<os::Poller::Watch> ports;
  for (const net::PortPoller* each : pollers) {
    for (const int descriptor : each->descriptors(core)) {
      ports.emplace_back(poller, os::duplicate(descriptor), CoreRuntime::wake_tag,
                         trigger_for(*each));
    }
  }
  return ports;
}

}  // namespace

Instant before_sleep(engine::Core& core, std::span<net::PortPoller* const> pollers, Instant now) {
  Instant next = core.next_deadline();
  for (net::PortPoller* each : pollers) next = std::min(next, each->before_sleep(core.index, now));
  return next;
}

CoreRuntime::Pause::Pause(CoreRuntime& runtime) : runtime_(runtime) {
  if (runtime.pauses_++ > 0) return;
  runtime.paused_ = true;
  for (std::size_t core = 1; core < runtime.workers_.size(); ++core)
    runtime.workers_[core].turn.lock();
  for (const auto& core : runtime.engine_.cores()) core->read_clock();
}

CoreRuntime::Pause::~Pause() {
  if (--runtime_.pauses_ > 0) return;
  for (std::size_t core = 1; core < runtime_.workers_.size(); ++core) {
    runtime_.workers_[core].turn.unlock();
    runtime_.engine_.cores()[core]->rouse();
  }
  runtime_.paused_ = false;
  runtime_.paused_.notify_all();
}

CoreRuntime::Worker::Worker() : alarm(poller, os::create_alarm(), wake_tag, Trigger::edge) {}

CoreRuntime::CoreRuntime(std::size_t cores, Idle idle, const engine::BufferLimits& limits)
    : idle_(idle), workers_(cores), engine_(clocks(), os::random_bits(), limits) {
  for (const auto& core : engine_.cores()) {
    core->random.set_entropy(os::random_bits);
    core->set_alarm([&alarm = workers_[core->index].alarm] { os::ring(alarm.descriptor()); });
  }
}

std::vector<net::Clock*> CoreRuntime::clocks() {
  std::vector<net::Clock*> each;
  each.reserve(workers_.size());
  for (Worker& worker : workers_) each.push_back(&worker.clock);
  return each;
}

void CoreRuntime::call_first() const { os::ring(workers_.front().alarm.descriptor()); }

void CoreRuntime::work(wire::CoreIndex index, const Duties& duties, const auto& wait) {
  engine::Core& core = *engine_.cores()[index];
  Worker& worker = workers_[index];
  if (duties.prepare) duties.prepare(index);
  os::ask_for_precise_timers();
  os::ask_for_prompt_wakeups();
  const auto ports = watch_ports(worker.poller, duties.pollers, index);

  const auto publish_and_wait = [&](std::optional<Duration> limit) {
    if (duties.board != nullptr) duties.board->publish(index);
    return wait(limit);
  };
  BusyPoll busy_poll;
  Instant last_served = worker.clock.now();
  for (bool wanted = true; wanted;) {
    bool worked = core.poll();
    const Instant now = worker.clock.now();
    for (net::PortPoller* pollers : duties.pollers) worked |= pollers->pump(index, now);
    const Instant next = worked ? now : before_sleep(core, duties.pollers, now);
    worked ? busy_poll.on_work() : busy_poll.on_idle(now);
    const bool has_time_to_spare = idle_ == Idle::sleep && next - now >= min_sleep;
    if (has_time_to_spare && !busy_poll.is_polling()) {
      os::ask_for_prompt_wakeups();
      const auto limit = next == never ? std::nullopt : std::optional{next - now};
      if (core.fall_asleep()) {
        worker.clock.expect_sleep(limit);
        wanted = publish_and_wait(limit);
        last_served = worker.clock.now();
      }
      core.wake_up();
    } else if (now - last_served >= control_interval || paused_.load(std::memory_order_relaxed)) {
      wanted = publish_and_wait(Duration{});
      last_served = worker.clock.now();
    } else if (has_time_to_spare) {
      os::yield_as_an_equal();
      busy_poll.on_yielded(now, worker.clock.now());
    }
  }
}

void CoreRuntime::assist(wire::CoreIndex index, const Duties& duties) {
  Worker& worker = workers_[index];
  std::unique_lock turn{worker.turn};
  try {
    work(index, duties, [&](std::optional<Duration> limit) {
      turn.unlock();
      if (limit != Duration{}) worker.poller.wait(limit);
      paused_.wait(true);
      turn.lock();
      return !ending_;
    });
  } catch (...) {
    const std::lock_guard lock{failure_mutex_};
    failure_ = std::current_exception();
    dismiss();
  }
}

void CoreRuntime::dismiss() {
  ending_ = true;
  for (const Worker& worker : workers_) os::ring(worker.alarm.descriptor());
}

void CoreRuntime::run(const Duties& duties) {
  {
    std::vector<std::jthread> threads;
    try {
      for (const auto& core : std::span{engine_.cores()}.subspan(1)) {
        threads.emplace_back([&, index = core->index] { assist(index, duties); });
      }
      work(0, duties,
           [&](std::optional<Duration> limit) { return duties.serve(limit) && !ending_; });
    } catch (...) {
      dismiss();
      throw;
    }
    dismiss();
  }
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace spindrift::runtime
