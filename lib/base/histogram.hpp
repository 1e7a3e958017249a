#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "base/units.hpp"

namespace spindrift {

/// Counts times in buckets of which 64 span each power of two, so a result is within 1%.
class Histogram {
 public:
  void add(Duration time) {
    const auto value = static_cast<std::uint64_t>(std::clamp(time, Duration{}, longest).count());
    const std::uint64_t shift = std::bit_width(value / (2 * steps));
    ++counts_[shift * steps + (value >> shift)];
  }

  std::uint64_t count() const {
    return std::accumulate(counts_.begin(), counts_.end(), std::uint64_t{0});
  }

  /// The time that this share of all did not exceed. There must be some.
  Duration quantile(double share) const {
    const double rank = std::max(1.0, std::ceil(share * static_cast<double>(count())));
    std::uint64_t bucket = 0;
    for (auto seen = counts_[0]; static_cast<double>(seen) < rank;) seen += counts_[++bucket];
    return middle_of(bucket);
  }

  /// There must be some.
  Duration mean() const {
    double sum = 0;
    for (std::uint64_t bucket = 0; bucket < counts_.size(); ++bucket)
      sum += static_cast<double>(counts_[bucket]) * to_seconds(middle_of(bucket));
    return scaled(1s, sum / static_cast<double>(count()));
  }

  /// Sets each count to `how(ours, theirs)`.
  void combine(const Histogram& other, auto how) {
    std::ranges::transform(counts_, other.counts_, counts_.begin(), how);
  }

 private:
  static constexpr std::uint64_t steps = 64;
  static constexpr unsigned bits = 40;
  static constexpr Duration longest{(std::int64_t{1} << bits) - 1};

  static Duration middle_of(std::uint64_t bucket) {
    const std::uint64_t shift = std::max<std::uint64_t>(bucket / steps, 1) - 1;
    return Duration{((bucket - shift * steps) << shift) + (std::uint64_t{1} << shift) / 2};
  }

  std::array<std::uint64_t, (bits - std::countr_zero(steps) + 1) * steps> counts_{};
};

}  // namespace spindrift
