#include "runtime/idle_policies.hpp"

#include <thread>

#include "os/scheduling.hpp"
#include "runtime/busy_poll.hpp"

namespace spindrift::runtime {
namespace {

class SleepPolicy final : public IdlePolicy {
 public:
  explicit SleepPolicy(PollLoop& loop) : loop_(loop), ports_(loop.watch_ports(loop.wakers())) {
    os::ask_for_precise_timers();
    os::ask_for_prompt_wakeups();
  }

  void after_burst(bool worked) override {
    if (worked) return busy_poll_.on_work();
    const Instant now = loop_.clock().now();
    const Instant next = loop_.next_deadline(now);
    busy_poll_.on_idle(now);
    if (next - now < min_sleep) return;
    if (!busy_poll_.is_polling())
      return sleep(next == never ? std::nullopt : std::optional{next - now});
    os::yield_as_an_equal();
    busy_poll_.on_yielded(now, loop_.clock().now());
  }

 private:
  void sleep(std::optional<Duration> limit) {
    os::ask_for_prompt_wakeups();
    if (loop_.core().fall_asleep()) {
      loop_.publish();
      loop_.clock().expect_sleep(limit);
      loop_.wait(loop_.wakers(), limit);
    }
    loop_.core().wake_up();
  }

  PollLoop& loop_;
  std::list<os::Poller::Watch> ports_;
  BusyPoll busy_poll_;
};

class SpinPolicy final : public IdlePolicy {
 public:
  SpinPolicy(PollLoop& loop, bool yields) : loop_(loop), yields_(yields) {}

  void after_burst(bool worked) override {
    idle_bursts_ = worked ? 0 : idle_bursts_ + 1;
    if (worked) return;
    // Some ports finish their sending only when they are asked for their deadline.
    loop_.next_deadline(loop_.core().now);
    if (yields_ && idle_bursts_ % idle_bursts_before_yield == 0) std::this_thread::yield();
  }

 private:
  PollLoop& loop_;
  bool yields_;
  unsigned idle_bursts_ = 0;
};

}  // namespace

std::unique_ptr<IdlePolicy> create_idle_policy(Idle idle, PollLoop& loop) {
  if (idle == Idle::sleep) return std::make_unique<SleepPolicy>(loop);
  return std::make_unique<SpinPolicy>(loop, idle == Idle::spin_and_yield);
}

}  // namespace spindrift::runtime
