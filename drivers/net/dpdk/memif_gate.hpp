// When a memif's peer leaves, DPDK's interrupt thread unmaps the rings, whoever is using them. The
// driver has no lock and gives no notice, so bursts and its handlers take turns here.
#pragma once

#include <atomic>
#include <mutex>

#include "base/non_movable.hpp"

namespace spindrift::dpdk {

/// One core's way to a memif port. Passing takes no lock and no fence, since the thread that closes
/// the gates pays for both.
class MemifGate : NonMovable {
 public:
  MemifGate();
  ~MemifGate();

  /// Returns what `burst` does, or 0 without calling it while the gates are closed.
  auto pass(auto&& burst) {
    is_in_burst_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const auto moved = are_closed.load(std::memory_order_acquire) ? 0 : burst();
    is_in_burst_.store(false, std::memory_order_release);
    return moved;
  }

  /// While this lives, no thread is in a burst on any memif port.
  class Closure : NonMovable {
   public:
    Closure();
    ~Closure() { are_closed.store(false, std::memory_order_release); }

   private:
    std::lock_guard<std::mutex> lock_;
  };

 private:
  alignas(64) static inline std::atomic<bool> are_closed = false;
  std::atomic<bool> is_in_burst_ = false;
};

}  // namespace spindrift::dpdk
