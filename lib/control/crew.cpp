#include "control/crew.hpp"

#include <list>
#include <thread>

#include "control/busy_poll.hpp"
#include "os/alarm.hpp"
#include "os/entropy.hpp"
#include "os/scheduling.hpp"

namespace spindrift::control {
namespace {

using Trigger = os::Poller::Trigger;

/// How long a busy engine may leave its socket unread.
constexpr Duration control_interval = 200us;

std::list<os::Poller::Watch> watch_ports(os::Poller& poller,
                                         std::span<engine::Wiring* const> wiring, CoreIndex core) {
  std::list<os::Poller::Watch> ports;
  for (const engine::Wiring* each : wiring) {
    for (const int descriptor : each->descriptors(core)) {
      ports.emplace_back(poller, os::duplicate(descriptor), Crew::wake_tag, trigger_for(*each));
    }
  }
  return ports;
}

}  // namespace

Instant before_sleep(engine::Core& core, std::span<engine::Wiring* const> wiring, Instant now) {
  Instant next = core.next_deadline();
  for (engine::Wiring* each : wiring) next = std::min(next, each->before_sleep(core.index, now));
  return next;
}

Crew::Pause::Pause(Crew& crew) : crew_(crew) {
  if (crew.pauses_++ > 0) return;
  crew.paused_ = true;
  for (std::size_t core = 1; core < crew.workers_.size(); ++core) crew.workers_[core].turn.lock();
  for (const auto& core : crew.engine_.cores()) core->read_clock();
}

Crew::Pause::~Pause() {
  if (--crew_.pauses_ > 0) return;
  for (std::size_t core = 1; core < crew_.workers_.size(); ++core) {
    crew_.workers_[core].turn.unlock();
    crew_.engine_.cores()[core]->rouse();
  }
  crew_.paused_ = false;
  crew_.paused_.notify_all();
}

Crew::Worker::Worker() : alarm(poller, os::create_alarm(), wake_tag, Trigger::edge) {}

Crew::Crew(std::size_t cores, Idle idle, const engine::BufferLimits& limits)
    : idle_(idle), workers_(cores), engine_(clocks(), os::random_bits(), limits) {
  for (const auto& core : engine_.cores()) {
    core->random.set_entropy(os::random_bits);
    core->set_alarm([&alarm = workers_[core->index].alarm] { os::ring(alarm.descriptor()); });
  }
}

std::vector<engine::Clock*> Crew::clocks() {
  std::vector<engine::Clock*> each;
  each.reserve(workers_.size());
  for (Worker& worker : workers_) each.push_back(&worker.clock);
  return each;
}

void Crew::call_first() const { os::ring(workers_.front().alarm.descriptor()); }

void Crew::work(CoreIndex index, const Duties& duties, const auto& wait) {
  engine::Core& core = *engine_.cores()[index];
  Worker& worker = workers_[index];
  if (duties.prepare) duties.prepare(index);
  os::ask_for_precise_timers();
  os::ask_for_prompt_wakeups();
  const auto ports = watch_ports(worker.poller, duties.wiring, index);

  const auto publish_and_wait = [&](std::optional<Duration> limit) {
    if (duties.board != nullptr) duties.board->publish(index);
    return wait(limit);
  };
  BusyPoll busy_poll;
  Instant last_served = worker.clock.now();
  for (bool wanted = true; wanted;) {
    bool worked = core.poll();
    const Instant now = worker.clock.now();
    for (engine::Wiring* wiring : duties.wiring) worked |= wiring->pump(index, now);
    const Instant next = worked ? now : before_sleep(core, duties.wiring, now);
    worked ? busy_poll.on_work() : busy_poll.on_idle(now);
    const bool has_time_to_spare = idle_ == Idle::sleep && next - now >= shortest_sleep;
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

void Crew::assist(CoreIndex index, const Duties& duties) {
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

void Crew::dismiss() {
  ending_ = true;
  for (const Worker& worker : workers_) os::ring(worker.alarm.descriptor());
}

void Crew::run(const Duties& duties) {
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

}  // namespace spindrift::control
