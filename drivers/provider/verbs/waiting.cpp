#include "provider/verbs/waiting.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/units.hpp"

namespace spindrift::verbs {

bool Spin::on_empty_poll(Clock::time_point now) {
  constexpr Duration max_pause = 10us;
  constexpr unsigned min_polls = 4;
  const bool has_paused = now - last_.load(std::memory_order_relaxed) > max_pause;
  const unsigned polls = has_paused ? 1 : polls_.load(std::memory_order_relaxed) + 1;
  polls_.store(std::min(polls, min_polls), std::memory_order_relaxed);
  resume(now);
  return polls >= min_polls;
}

bool Waiting::note_copies(const abi::CopyGate& gate) {
  const std::uint32_t batches = gate.batches();
  if (batches == batches_seen_.load(std::memory_order_relaxed)) return false;
  batches_seen_.store(batches, std::memory_order_relaxed);
  has_traffic_.store(true, std::memory_order_relaxed);
  return true;
}

void Waiting::on_empty_poll(Spin& spin, const abi::CopyGate& gate) {
  constexpr Duration min_stall = 500us;
  const auto start = Spin::Clock::now();
  if (!spin.on_empty_poll(start)) return;
  note_copies(gate);
  if (!has_traffic_.load(std::memory_order_relaxed)) return;
  give_way();
  const auto end = Spin::Clock::now();
  spin.resume(end);
  // Whoever had the CPU did nothing for us, so we keep it until there is traffic again.
  if (end - start >= min_stall && patient_polls_.load(std::memory_order_relaxed) == 0 &&
      !note_copies(gate)) {
    has_traffic_.store(false, std::memory_order_relaxed);
  }
}

/// Yielding does not free the CPU for a thread that waits on another one, and sleeping does.
void Waiting::give_way() {
  const unsigned left = patient_polls_.load(std::memory_order_relaxed);
  if (left > 0) patient_polls_.store(left - 1, std::memory_order_relaxed);
  if (left == 0 || left > max_naps) return std::this_thread::yield();
  // The nap lasts half the time that the backlog would take at 100 Gbit/s.
  const Duration half = backlog_.load(std::memory_order_relaxed) * 40us;
  const timespec nap{0, std::min<Duration>(half, 300us).count()};
  const int error = errno;
  ::syscall(SYS_nanosleep, &nap, nullptr);  // libc's would be a cancellation point.
  errno = error;
}

}  // namespace spindrift::verbs
