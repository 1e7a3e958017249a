#pragma once

#include <chrono>
#include <compare>
#include <cstdint>

namespace spindrift {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;

/// Real or virtual time. It has no now(): protocol code is told what time it is.
struct Timeline {};
using Instant = std::chrono::time_point<Timeline, Duration>;
inline constexpr Instant never = Instant::max();

constexpr double to_seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

constexpr double ratio(Duration a, Duration b) { return to_seconds(a) / to_seconds(b); }

constexpr Duration scaled(Duration span, double factor) {
  return Duration{static_cast<Duration::rep>(static_cast<double>(span.count()) * factor)};
}

/// Signed, because a window can be overdrawn.
using Bytes = std::int64_t;

class BitRate {
 public:
  constexpr explicit BitRate(double bits_per_second) : bits_per_second_(bits_per_second) {}
  static constexpr BitRate gigabits(double count) { return BitRate{count * 1e9}; }
  static constexpr BitRate of(double bytes, Duration period) {
    return BitRate{bytes * 8 / to_seconds(period)};
  }

  constexpr bool operator==(const BitRate&) const = default;
  constexpr double bits_per_second() const { return bits_per_second_; }
  constexpr double bytes_in(Duration period) const {
    return bits_per_second_ / 8 * to_seconds(period);
  }
  constexpr Duration time_for(Bytes size) const {
    return scaled(1s, static_cast<double>(size) * 8 / bits_per_second_);
  }

 private:
  double bits_per_second_;
};

}  // namespace spindrift
