#include "host/in_process/in_process_core.hpp"

#include <pthread.h>

#include <thread>

#include "os/scheduling.hpp"

namespace spindrift::host {
namespace {

/// Work waits for at most two naps after an application's last call. Each look takes the CPU from
/// the application, so a nap grows to a part of the time for which the calls have gone on.
constexpr Duration min_nap = 500us;
constexpr Duration max_nap = 4ms;
constexpr int nap_divisor = 32;
constexpr Duration max_sleep = 1h;
/// The stand-in lets the application's threads in after this long.
constexpr Duration max_stay = 200us;
constexpr Duration passive_spin = 50us;
/// An application that leaves again within this time is watched for twice as long as before.
constexpr Duration steady_presence = 20ms;
constexpr Duration max_watch = 200ms;
constexpr Duration watch_after_arming = 10ms;

}  // namespace

/// A visit gives an application's thread the core, if that can be had at once.
class InProcessCore::Visit : NonMovable {
 public:
  explicit Visit(InProcessCore& core) : core_(core), lock_(core.mutex_, std::defer_lock) {
    if (core.is_wanted_by_stand_in_.load(std::memory_order_relaxed) || !lock_.try_lock()) return;
    ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation_);
    core.on_acquired_();
  }

  ~Visit() {
    if (!lock_) return;
    core_.loop_.clock().expect_sleep(core_.sleep_);
    lock_.unlock();
    ::pthread_setcancelstate(cancellation_, nullptr);
  }

  explicit operator bool() const { return lock_.owns_lock(); }

 private:
  InProcessCore& core_;
  std::unique_lock<std::mutex> lock_;
  int cancellation_ = PTHREAD_CANCEL_ENABLE;
};

InProcessCore::InProcessCore(runtime::PollLoop& loop, void (*on_acquired)())
    : loop_(loop),
      core_(loop.core()),
      on_acquired_(on_acquired),
      watches_(loop.watch_ports(everything_)) {
  watches_.emplace_back(everything_, os::duplicate(loop.wakers().descriptor().get()),
                        runtime::PollLoop::wake_tag);
}

void InProcessCore::drive() {
  was_called_.store(true, std::memory_order_relaxed);
  if (const Visit visit{*this}) {
    idle_bursts_ = loop_.run_once() ? 1 : idle_bursts_ + 1;
    if (idle_bursts_ % runtime::idle_bursts_before_yield != 0) return;
  }
  std::this_thread::yield();
}

void InProcessCore::expect_absence() {
  may_block_ = true;
  if (state_ == State::resting && state_.exchange(State::watchful) == State::resting) loop_.wake();
}

void InProcessCore::run() {
  os::ask_for_precise_timers();
  os::ask_for_prompt_wakeups();
  acquire();
  loop_.run(*this);
}

void InProcessCore::acquire() {
  is_wanted_by_stand_in_ = true;
  mutex_.lock();
  is_wanted_by_stand_in_ = false;
  on_acquired_();
  core_.wake_up();
  core_.read_clock();
  acquired_at_ = core_.now;
  const bool is_resting = state_ == State::resting;
  has_seen_call_ = !is_resting && was_called_.exchange(false);
  const auto now = RealClock::now();
  if (has_seen_call_ || is_resting) last_call_ = now;
  // A passive target's CPU is free, and spinning a little spares its peers a system call each time.
  spin_ = now - last_call_ > steady_presence ? passive_spin : Duration{};
}

void InProcessCore::after_burst(bool worked) {
  if (worked) busy_at_ = core_.now;
  const bool is_busy = worked || core_.now - busy_at_ < spin_;
  if (is_busy && core_.now - acquired_at_ < max_stay) return;
  const std::optional<Duration> sleep = plan_absence(is_busy);
  mutex_.unlock();
  if (!sleep) {
    rest();
  } else if (*sleep > Duration{} && loop_.wait(everything_, sleep)) {
    loop_.wakers().wait(Duration{});  // This takes the edges that `everything_` has heard of.
  }
  acquire();
}

std::optional<Duration> InProcessCore::plan_absence(bool is_busy) {
  const auto now = RealClock::now();
  // In this order, expect_absence() either is seen here or sees that the thread rests.
  const bool was_resting = state_.exchange(State::resting) == State::resting;
  if (may_block_.exchange(false)) watch_until_ = std::max(watch_until_, now + watch_after_arming);
  if (now >= watch_until_ && (was_resting || has_seen_call_)) {
    if (!was_resting) rested_from_ = now;
    loop_.clock().expect_sleep(sleep_ = max_nap);
    return {};
  }
  state_ = State::watchful;

  const Instant next = is_busy ? core_.now : loop_.next_deadline(core_.now);
  const bool may_sleep = next - core_.now >= runtime::min_sleep && core_.fall_asleep();
  sleep_ = may_sleep ? std::min(next - core_.now, max_sleep) : Duration{};
  loop_.clock().expect_sleep(sleep_);
  return sleep_;
}

void InProcessCore::rest() {
  const auto nap = [this] {
    return std::clamp<Duration>((RealClock::now() - rested_from_) / nap_divisor, min_nap, max_nap);
  };
  while (!loop_.wait(loop_.wakers(), nap())) {
    if (was_called_.exchange(false, std::memory_order_relaxed)) continue;
    // A program that often waits on memory alone, as ib_write_lat does, would otherwise lose a nap
    // each time.
    const auto now = RealClock::now();
    watch_ = now - rested_from_ < steady_presence ? std::min(2 * watch_ + min_nap, max_watch)
                                                  : Duration{};
    watch_until_ = now + watch_;
    state_ = State::watchful;
    return;
  }
}

}  // namespace spindrift::host
