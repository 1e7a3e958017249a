#pragma once

#include <cstdint>

#include "base/units.hpp"

namespace spindrift {

/// Spreads every input bit over the result (the SplitMix64 finaliser).
constexpr std::uint64_t mix_bits(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

/// A seeded generator. The standard distributions differ between libraries; this gives the same
/// run for the same seed everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix_bits(seed)) {}

  std::uint64_t next() { return mix_bits(state_ += 0x9e3779b97f4a7c15); }
  std::uint32_t next32() { return static_cast<std::uint32_t>(next()); }
  std::uint32_t below(std::uint64_t bound) { return static_cast<std::uint32_t>(next() % bound); }
  /// For what others must not guess. A few of next()'s values give all later ones away, so outside
  /// a simulation these come from the source that set_entropy() names.
  std::uint64_t secret() { return entropy_ != nullptr ? entropy_() : next(); }
  void set_entropy(std::uint64_t (*source)()) { entropy_ = source; }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return probability > 0 && fraction() < probability; }
  Duration up_to(Duration longest) { return scaled(longest, fraction()); }

 private:
  std::uint64_t state_;
  std::uint64_t (*entropy_)() = nullptr;
};

}  // namespace spindrift
