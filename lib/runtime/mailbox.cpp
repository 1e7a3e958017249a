#include "runtime/mailbox.hpp"

#include <cassert>
#include <utility>

#include "os/futex.hpp"
#include "os/scheduling.hpp"

namespace spindrift::runtime {

void Mailbox::put(FunctionRef message) {
  assert(!has_mail());
  message_ = message;
  state_ = posted;
}

void Mailbox::await() {
  // A core that is polling on another CPU answers sooner than this thread could be woken.
  constexpr Duration max_spin = 5us;
  const auto give_up = std::chrono::steady_clock::now() + max_spin;
  while (has_mail() && std::chrono::steady_clock::now() < give_up) {
  }
  if (std::uint32_t expected = posted;
      state_.compare_exchange_strong(expected, posted_by_sleeper)) {
    while (has_mail()) os::wait_while(state_, posted_by_sleeper);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Mailbox::serve() {
  const Duration start = os::thread_cpu_time();
  try {
    (*message_)();
  } catch (...) {
    failure_ = std::current_exception();
  }
  ++counters_.messages;
  counters_.max_cpu_time = std::max(counters_.max_cpu_time, os::thread_cpu_time() - start);
  if (state_.exchange(empty) == posted_by_sleeper) os::wake_all(state_);
}

}  // namespace spindrift::runtime
