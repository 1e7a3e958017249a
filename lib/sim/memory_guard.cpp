#include "sim/memory_guard.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>

#include "base/units.hpp"
#include "os/scheduling.hpp"
#include "sim/memory_limits.hpp"

namespace spindrift::sim {
namespace {

/// This is enough for the time between two looks, even if the second comes late.
constexpr std::int64_t reserve = 32 << 20;
/// No CPU fills memory this fast.
constexpr double bytes_per_second = 4e9;
constexpr Duration min_interval = 1ms;
constexpr Duration max_interval = 100ms;

/// It allocates nothing.
[[noreturn]] void give_up(const char* whose) {
  static std::mutex first;
  first.lock();  // There is to be one line, however many threads come.
  std::array<char, 256> line;
  const char* erase_bar = ::isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "";
  const auto text = fmt::format_to_n(
      line.data(), line.size(),
      "{}spindrift: sim: out of memory, at the limit of {}; expected fewer hosts, connections or "
      "messages, or fewer runs at once, as under taskset\n",
      erase_bar, whose);
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), text.size);
  ::_exit(EXIT_FAILURE);
}

void watch(const std::stop_token& stop) {
  const MemoryLimits limits;
  const double fastest = bytes_per_second * static_cast<double>(os::allowed_cpus().size());
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any stopped;
  while (!stop.stop_requested()) {
    const auto [bytes, whose] = limits.headroom();
    if (bytes < reserve) give_up(whose);
    const double seconds = std::clamp(static_cast<double>(bytes - reserve) / fastest,
                                      to_seconds(min_interval), to_seconds(max_interval));
    stopped.wait_for(lock, stop, scaled(1s, seconds), [] { return false; });
  }
}

}  // namespace

MemoryGuard::MemoryGuard() : old_handler_(std::set_new_handler([] { give_up("this process"); })) {
  try {
    watcher_ = std::jthread{watch};
  } catch (const std::system_error& error) {
    static_cast<void>(error);  // A simulation that fits needs no watching.
  }
}

}  // namespace spindrift::sim
