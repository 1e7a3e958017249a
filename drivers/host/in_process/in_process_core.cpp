#include "host/in_process/in_process_core.hpp"

#include <pthread.h>

#include <thread>

#include "os/scheduling.hpp"

namespace spindrift::host {
namespace {

using RealClock = std::chrono::steady_clock;

/// Work waits for at most two naps after an application's last call. Each look takes the CPU from
/// the application, so a nap grows to a part of the time for which the calls have gone on.
constexpr Duration min_nap = 500us;
constexpr Duration max_nap = 4ms;
constexpr int nap_divisor = 32;
constexpr Duration max_sleep = 1h;
constexpr Duration max_turn = 200us;
constexpr Duration passive_spin = 50us;
/// An application that leaves again within this time is watched for twice as long as before.
constexpr Duration steady_presence = 20ms;
constexpr Duration max_watch = 200ms;
constexpr Duration watch_after_arming = 10ms;
constexpr unsigned idle_bursts_before_yield = 64;

}  // namespace

/// An application thread's, if it can be had at once.
class InProcessCore::Turn : NonMovable {
 public:
  explicit Turn(InProcessCore& core) : core_(core), lock_(core.turn_, std::defer_lock) {
    if (core.thread_wants_turn_.load(std::memory_order_relaxed) || !lock_.try_lock()) return;
    ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation_);
    core.begin_turn_();
  }
  ~Turn() {
    if (!lock_) return;
    core_.clock_.expect_sleep(core_.sleep_);
    lock_.unlock();
    ::pthread_setcancelstate(cancellation_, nullptr);
  }

  explicit operator bool() const { return lock_.owns_lock(); }

 private:
  InProcessCore& core_;
  std::unique_lock<std::mutex> lock_;
  int cancellation_ = PTHREAD_CANCEL_ENABLE;
};

InProcessCore::InProcessCore(runtime::CoreRuntime& runtime, std::vector<net::PortPoller*> pollers,
                             void (*begin_turn)())
    : runtime_(runtime),
      core_(*runtime.engine().cores().front()),
      clock_(runtime.clock(0)),
      pollers_(std::move(pollers)),
      begin_turn_(begin_turn) {
  watches_.emplace_back(everything_, os::duplicate(runtime.poller(0).descriptor().get()),
                        runtime::CoreRuntime::wake_tag);
  for (const net::PortPoller* each : pollers_) {
    for (const int descriptor : each->descriptors(0)) {
      watches_.emplace_back(everything_, os::duplicate(descriptor), runtime::CoreRuntime::wake_tag,
                            runtime::trigger_for(*each));
    }
  }
}

bool InProcessCore::pump() {
  bool worked = false;
  for (net::PortPoller* each : pollers_) worked |= each->pump(0, core_.now);
  return worked;
}

bool InProcessCore::burst() {
  const bool pumped = pump();
  if (!core_.poll()) return pumped;
  pump();
  return true;
}

void InProcessCore::drive() {
  was_called_.store(true, std::memory_order_relaxed);
  if (const Turn turn{*this}) {
    idle_bursts_ = burst() ? 1 : idle_bursts_ + 1;
    if (idle_bursts_ % idle_bursts_before_yield != 0) return;
  }
  std::this_thread::yield();
}

void InProcessCore::expect_absence() {
  may_block_ = true;
  if (is_resting_ && is_resting_.exchange(false)) runtime_.call_first();
}

void InProcessCore::linger(Duration limit, const std::function<bool()>& is_done,
                           const std::function<void()>& finish) {
  // The caller may be a signal handler that has interrupted this thread's own turn.
  for (const auto end = RealClock::now() + limit; RealClock::now() < end + limit;
       std::this_thread::sleep_for(runtime::min_sleep)) {
    const Turn turn{*this};
    if (!turn) continue;
    if ((!burst() && is_done()) || RealClock::now() >= end) return finish();
  }
}

bool InProcessCore::work_a_while() {
  // A passive target's CPU is free, and spinning a little spares its peers a system call each time.
  const Duration spin = RealClock::now() - last_call_ > steady_presence ? passive_spin : Duration{};
  for (const Instant start = core_.now;;) {
    if (burst()) {
      busy_at_ = core_.now;
    } else if (core_.now - busy_at_ >= spin) {
      return false;
    }
    if (core_.now - start >= max_turn) return true;
  }
}

std::optional<Duration> InProcessCore::stand_in(const std::function<void()>& serve) {
  thread_wants_turn_ = true;
  const std::lock_guard turn{turn_};
  thread_wants_turn_ = false;
  begin_turn_();
  core_.wake_up();
  serve();
  const bool was_called = !is_resting_ && was_called_.exchange(false);
  if (was_called || is_resting_) last_call_ = RealClock::now();
  const bool is_busy = work_a_while();

  const auto now = RealClock::now();
  // In this order, expect_absence() either is seen here or sees that the thread rests.
  const bool was_resting = is_resting_.exchange(true);
  if (may_block_.exchange(false)) watch_until_ = std::max(watch_until_, now + watch_after_arming);
  if (now >= watch_until_ && (was_resting || was_called)) {
    if (!was_resting) rested_from_ = now;
    clock_.expect_sleep(sleep_ = max_nap);
    return {};
  }
  is_resting_ = false;
  const Instant next = is_busy ? core_.now : runtime::before_sleep(core_, pollers_, core_.now);
  const bool may_sleep = next - core_.now >= runtime::min_sleep && core_.fall_asleep();
  sleep_ = may_sleep ? std::min(next - core_.now, max_sleep) : Duration{};
  clock_.expect_sleep(sleep_);
  return sleep_;
}

void InProcessCore::rest() {
  const auto nap = [this] {
    return std::clamp<Duration>((RealClock::now() - rested_from_) / nap_divisor, min_nap, max_nap);
  };
  while (!os::wait_readable(runtime_.poller(0).descriptor(), nap())) {
    if (was_called_.exchange(false, std::memory_order_relaxed)) continue;
    // One that often waits on memory alone, as ib_write_lat does, would otherwise lose a nap each
    // time.
    const auto now = RealClock::now();
    watch_ = now - rested_from_ < steady_presence ? std::min(2 * watch_ + min_nap, max_watch)
                                                  : Duration{};
    watch_until_ = now + watch_;
    is_resting_ = false;
    return;
  }
}

void InProcessCore::run(const std::function<void()>& serve) {
  os::ask_for_precise_timers();
  os::ask_for_prompt_wakeups();
  for (;;) {
    const auto sleep = stand_in(serve);
    if (!sleep) {
      rest();
    } else if (*sleep > Duration{}) {
      everything_.wait(sleep);
    }
  }
}

}  // namespace spindrift::host
