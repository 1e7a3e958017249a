#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/units.hpp"

namespace spindrift::verbs {

/// The times of one queue's completions, which never run backwards on either clock. Another core's
/// completion may be published late, and the wall clock may be set back.
class Timestamps {
 public:
  /// A completion that the provider has made up has none.
  void advance(std::uint64_t timestamp) {
    monotonic_ = std::max(monotonic_, timestamp != 0 ? timestamp : count(Steady::now()));
    has_wall_clock_ = false;
  }

  std::uint64_t monotonic() const { return monotonic_; }

  std::uint64_t wall_clock() {
    if (!std::exchange(has_wall_clock_, true))
      wall_clock_ = std::max(wall_clock_, monotonic_ + offset());
    return wall_clock_;
  }

 private:
  using Steady = std::chrono::steady_clock;

  static std::uint64_t count(auto time) {
    return static_cast<std::uint64_t>(Duration{time.time_since_epoch()}.count());
  }

  /// The clocks keep their distance until one is set. The process keeps one measure of it, until a
  /// new one rules that out, so that the times of different queues agree.
  static std::uint64_t offset() {
    static std::atomic<std::uint64_t> kept = 0;
    const std::uint64_t before = count(Steady::now());
    const std::uint64_t wall = count(std::chrono::system_clock::now());
    const std::uint64_t after = count(Steady::now());
    constexpr std::uint64_t tolerance = Duration{100us}.count();
    std::uint64_t offset = kept.load(std::memory_order_relaxed);
    if (offset + after + tolerance < wall || offset + before > wall + tolerance)
      kept.store(offset = wall - after, std::memory_order_relaxed);
    return offset;
  }

  std::uint64_t monotonic_ = 0;
  std::uint64_t wall_clock_ = 0;
  bool has_wall_clock_ = false;
};

}  // namespace spindrift::verbs
