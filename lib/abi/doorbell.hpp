#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "abi/ring.hpp"
#include "base/limits.hpp"

namespace spindrift::abi {

/// Tells one of the engine's cores which of a context's queue pairs have new work, through shared
/// memory that starts out zeroed. It is a tree of bitmaps: any thread can ring it without a lock,
/// it cannot overflow, and the engine reads one word to learn that nothing has happened.
class Doorbell {
 public:
  /// Call after publishing the ring. Returns whether the engine has to be woken.
  bool ring(std::uint32_t qp) {
    set(leaves_[qp / 64], qp % 64);
    set(branches_[qp / 64 / 64], qp / 64 % 64);
    set(root_, qp / 64 / 64);
    return asleep_.load() != 0 && asleep_.exchange(0) != 0;
  }

  /// Visits and clears each queue pair that was rung. Returns whether there were any.
  bool collect(auto&& visit) {
    if (root_.load(std::memory_order_relaxed) == 0) return false;
    take_bits(root_, 0, [&](std::uint32_t branch) {
      take_bits(branches_[branch], branch,
                [&](std::uint32_t leaf) { take_bits(leaves_[leaf], leaf, visit); });
    });
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return true;
  }

  /// Asks to be woken by the next ring. Returns false if there has been one already.
  bool fall_asleep() {
    asleep_.store(1);
    return root_.load() == 0;
  }
  void wake_up() { asleep_.store(0, std::memory_order_relaxed); }

 private:
  using Word = std::atomic<std::uint64_t>;
  static_assert(limits::max_qp == 64 * 64 * 64);

  static void set(Word& word, std::uint32_t bit) {
    if ((word.load() >> bit & 1) == 0) word.fetch_or(1ULL << bit);
  }

  static void take_bits(Word& word, std::uint32_t index, auto&& visit) {
    for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
      visit(index * 64 + static_cast<std::uint32_t>(std::countr_zero(bits)));
    }
  }

  alignas(cache_line) Word root_;
  std::atomic<std::uint32_t> asleep_;
  std::array<Word, 64> branches_;
  std::array<Word, limits::max_qp / 64> leaves_;
};

}  // namespace spindrift::abi
