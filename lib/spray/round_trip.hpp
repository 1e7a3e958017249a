#pragma once

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace spindrift::spray {

/// The round trip across all of a channel's paths is smoothed as in RFC 6298.
class RoundTrip {
 public:
  explicit RoundTrip(Duration guess) : latest_(guess), smoothed_(guess), variation_(guess / 2) {}

  void add(Duration sample) {
    latest_ = std::max(sample, 1ns);
    if (std::exchange(least_, std::min(least_, latest_)) == Duration::max()) {
      smoothed_ = latest_;
      variation_ = latest_ / 2;
      return;
    }
    // A host that was descheduled for milliseconds says little about the next packet.
    const Duration error = std::min(latest_, 4 * smoothed_ + 8ns) - smoothed_;
    variation_ += (std::chrono::abs(error) - variation_) / 4;
    smoothed_ += error / 8;
  }

  Duration least() const { return least_; }
  Duration latest() const { return latest_; }
  Duration smoothed() const { return smoothed_; }
  /// Few answers take longer than this.
  Duration upper_bound() const { return smoothed_ + std::max(4 * variation_, smoothed_ / 2); }

 private:
  Duration latest_;
  Duration smoothed_;
  Duration variation_;
  Duration least_ = Duration::max();
};

}  // namespace spindrift::spray
