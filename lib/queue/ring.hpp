// A ring in memory that an application and the engine share, with one producer and one consumer.
//
// Each side keeps its own index privately and only publishes it, so nothing that the other side
// writes can move it. Indices count for ever and wrap at 2^32. A slot's contents are published by
// the release of `produced`, and handed back by the release of `consumed`.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace spindrift::queue {

inline constexpr std::size_t cache_line = 64;

struct RingHeader {
  alignas(cache_line) std::atomic<std::uint32_t> produced;
  alignas(cache_line) std::atomic<std::uint32_t> consumed;
  /// From the consumer to the producer: a queue pair's state, or how a completion queue is armed.
  /// It has a line of its own because it is read often and seldom changes.
  alignas(cache_line) std::atomic<std::uint32_t> notice;
};

struct RingShape {
  std::uint32_t capacity = 0;  // a power of two
  std::uint32_t stride = 0;    // bytes for each slot

  static constexpr RingShape holding(std::uint32_t entries, std::size_t entry_size) {
    return {std::bit_ceil(entries), static_cast<std::uint32_t>((entry_size + 15) / 16 * 16)};
  }
  constexpr std::size_t bytes() const {
    return sizeof(RingHeader) + std::size_t{capacity} * stride;
  }
};

class Ring {
 public:
  /// `memory` starts out zeroed, and is aligned to a cache line.
  Ring(std::byte* memory, RingShape shape)
      : header_(*reinterpret_cast<RingHeader*>(memory)), shape_(shape) {}

  const RingShape& shape() const { return shape_; }
  std::atomic<std::uint32_t>& notice() const { return header_.notice; }

 protected:
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): it supposes a slot to be null
  RingHeader& header() const { return header_; }
  std::byte* slot(std::uint32_t index) const {
    return reinterpret_cast<std::byte*>(&header_ + 1) +
           std::size_t{index & (shape_.capacity - 1)} * shape_.stride;
  }

 private:
  RingHeader& header_;
  RingShape shape_;
};

class RingProducer : public Ring {
 public:
  using Ring::Ring;

  /// The next slot, or none if the ring is full. It must be filled before publish().
  std::byte* claim() {
    if (produced_ - consumed_ >= shape().capacity) {
      consumed_ = header().consumed.load(std::memory_order_acquire);
      if (produced_ - consumed_ >= shape().capacity) return nullptr;
    }
    return slot(produced_++);
  }

  /// Ends with a fence: of two sides that each write and then read, one sees the other's write.
  void publish() {
    header().produced.store(produced_, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

 private:
  std::uint32_t produced_ = 0;
  std::uint32_t consumed_ = 0;  // as last seen
};

class RingConsumer : public Ring {
 public:
  using Ring::Ring;

  /// The next entry, or none. The producer may not reuse its slot until release().
  const std::byte* take() {
    if (taken_ == produced_) {
      const std::uint32_t claimed = header().produced.load(std::memory_order_acquire);
      // No honest producer is more than a ring ahead, or behind what it has published.
      if (claimed == taken_ || claimed - released_ > shape().capacity ||
          claimed - released_ < taken_ - released_) {
        return nullptr;
      }
      produced_ = claimed;
    }
    return slot(taken_++);
  }

  /// Hands back the oldest slots that were taken.
  void release(std::uint32_t count) {
    header().consumed.store(released_ += count, std::memory_order_release);
  }

  /// Hands back everything that has been published.
  void discard() {
    while (take() != nullptr) {
    }
    release(taken_ - released_);
  }

 private:
  std::uint32_t taken_ = 0;
  std::uint32_t released_ = 0;
  std::uint32_t produced_ = 0;  // as last seen
};

}  // namespace spindrift::queue
