#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "net/driver_queue.hpp"

namespace spindrift::runtime {

/// Monotonic time, less the stretches for which this thread was kept off its core. Answers cannot
/// be read during those, so without this a crowded machine would look like a lossy network.
class PausedClock final : public net::Clock {
 public:
  static constexpr Instant start{1s};

  Instant now() override {
    const auto real = std::chrono::steady_clock::now();
    const Duration elapsed = real - std::exchange(last_, real);
    return now_ += std::min(elapsed, std::exchange(max_step_, max_burst));
  }

  /// Returns the real time of the last call to now(), for figures that must not leave the pauses
  /// out.
  std::chrono::steady_clock::time_point last_read() const { return last_; }

  Duration timestamp() override { return std::chrono::steady_clock::now().time_since_epoch(); }

  /// The thread is about to sleep on purpose, for at most this long if a limit is given.
  void expect_sleep(std::optional<Duration> limit) {
    max_step_ = limit ? *limit + max_burst : Duration::max();
  }

 private:
  static constexpr Duration max_burst = 1ms;

  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  Duration max_step_ = max_burst;
  Instant now_ = start;
};

}  // namespace spindrift::runtime
