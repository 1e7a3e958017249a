#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace spindrift::net {

/// Remembers which packet numbers have been accepted, in a ring of words as in RFC 6479.
class ReplayWindow {
  static constexpr std::uint32_t words = 1024;

 public:
  /// A packet is refused if it comes this far behind the highest. Spraying reorders deeply, and
  /// this is about 100 MB at MTU 1500.
  static constexpr std::uint32_t span = 64 * (words - 1);

  bool is_fresh(std::uint32_t number) const {
    return number > highest_ || (highest_ - number < span && (word_of(number) & bit(number)) == 0);
  }

  /// Call it only once the packet has proved authentic, or a forger could move the window.
  void accept(std::uint32_t number) {
    if (number > highest_) {
      const std::uint32_t passed = std::min(number / 64 - highest_ / 64, words);
      for (std::uint32_t step = 1; step <= passed; ++step)
        ring_[(highest_ / 64 + step) % words] = 0;
      highest_ = number;
    }
    ring_[number / 64 % words] |= bit(number);
  }

 private:
  static std::uint64_t bit(std::uint32_t number) { return std::uint64_t{1} << number % 64; }
  std::uint64_t word_of(std::uint32_t number) const { return ring_[number / 64 % words]; }

  std::uint32_t highest_ = 0;
  std::array<std::uint64_t, words> ring_{};
};

}  // namespace spindrift::net
