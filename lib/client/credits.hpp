#pragma once

#include <atomic>
#include <cstdint>

namespace spindrift::client {

/// Counts the slots of a work queue as an adapter's provider does: one is free only when its
/// completion, or a later send's, has been polled. So a program that posts until ENOMEM cannot
/// overrun a completion queue that is as deep as its work queues.
class Credits {
 public:
  // For the thread that posts.
  bool take(std::uint32_t capacity) {
    // A request that was given no credit may still fail, and so return one.
    if (static_cast<std::int32_t>(taken_ - returned_.load(std::memory_order_acquire)) >=
        static_cast<std::int32_t>(capacity)) {
      return false;
    }
    ++taken_;
    return true;
  }
  std::uint32_t taken() const { return taken_; }
  void rewind(std::uint32_t earlier) { taken_ = earlier; }
  /// After a reset.
  void return_all() { returned_ = taken_; }

  // For those that poll.
  void return_one() { returned_.fetch_add(1, std::memory_order_release); }
  /// From one thread at a time: all up to the request whose index has these low bits.
  void return_through(std::uint16_t index) {
    const std::uint32_t before = returned_.load(std::memory_order_relaxed);
    returned_.store(before + static_cast<std::uint16_t>(index + 1 - before),
                    std::memory_order_release);
  }

 private:
  std::uint32_t taken_ = 0;
  std::atomic<std::uint32_t> returned_ = 0;
};

}  // namespace spindrift::client
