// A ring in memory that an application and the engine share, with one producer and one consumer.
//
// Each side keeps its own index privately and only publishes it, so nothing that the other side
// writes can move it. Indices count for ever and wrap at 2^32. A slot's contents are published by
// the release of `produced`, and handed back by the release of `consumed`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace spindrift::abi {

inline constexpr std::size_t cache_line = 64;

struct RingHeader {
  alignas(cache_line) std::atomic<std::uint32_t> produced;
  alignas(cache_line) std::atomic<std::uint32_t> consumed;
  /// The consumer tells the producer a queue pair's state here, or how a completion queue is armed.
  /// It has a cache line of its own because it is read often and seldom changes.
  alignas(cache_line) std::atomic<std::uint32_t> notice;
  /// A card cannot take an arming back, so these count them: for solicited, and for any.
  std::array<std::atomic<std::uint32_t>, 2> armings;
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
  /// A queue that has a ring for each core lays them end to end.
  std::byte* for_core(std::byte* first, std::size_t core) const { return first + core * bytes(); }
};

class Ring {
 public:
  /// `memory` starts out zeroed, and is aligned to a cache line.
  Ring(std::byte* memory, RingShape shape)
      : header_(reinterpret_cast<RingHeader*>(memory)), shape_(shape) {}

  const RingShape& shape() const { return shape_; }
  std::atomic<std::uint32_t>& notice() const { return header().notice; }
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): it supposes a slot to be null
  RingHeader& header() const { return *header_; }
  std::byte* slot(std::uint32_t index) const {
    return reinterpret_cast<std::byte*>(header_ + 1) +
           std::size_t{index & (shape_.capacity - 1)} * shape_.stride;
  }

 protected:
  /// Starts a fresh ring of the same stride with `count` entries from `first` on, and the notice.
  void copy_to(Ring& fresh, std::uint32_t first, std::uint32_t count) const {
    for (std::uint32_t index = 0; index < count; ++index) {
      std::memcpy(fresh.slot(index), slot(first + index), shape_.stride);
    }
    fresh.notice().store(notice().load());
    fresh.header_->produced.store(count, std::memory_order_release);
  }

 private:
  RingHeader* header_;
  RingShape shape_;
};

class RingProducer : public Ring {
 public:
  using Ring::Ring;

  /// Returns the next slot, or null if the ring is full. It must be filled before publish().
  std::byte* claim() {
    if (produced_ - consumed_ >= shape().capacity) {
      consumed_ = header().consumed.load(std::memory_order_acquire);
      if (produced_ - consumed_ >= shape().capacity) return nullptr;
    }
    return slot(produced_++);
  }

  /// Takes back the slots claimed since position() was `earlier`. They must not be published.
  void rewind(std::uint32_t earlier) { produced_ = earlier; }
  std::uint32_t position() const { return produced_; }
  /// Goes on after the entries that the other side has moved into a fresh ring.
  void resume() { produced_ = header().produced.load(std::memory_order_acquire); }

  /// Returns how many entries the consumer says that it has yet to hand back.
  std::uint32_t unconsumed() const {
    return produced_ - header().consumed.load(std::memory_order_acquire);
  }

  /// Moves, with the entries not yet consumed, to fresh memory. Returns false if they do not fit.
  /// The consumer must keep still meanwhile.
  bool move_to(std::byte* memory, RingShape new_shape) {
    const std::uint32_t count = unconsumed();
    if (count > std::min(shape().capacity, new_shape.capacity)) return false;
    RingProducer fresh{memory, new_shape};
    copy_to(fresh, produced_ - count, count);
    fresh.produced_ = count;
    *this = fresh;
    return true;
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

  bool has_any() { return taken_ != produced_ || waiting() > 0; }
  /// Returns the next entry, or null. The producer may not reuse its slot until release().
  const std::byte* take() { return has_any() ? slot(taken_++) : nullptr; }

  const std::byte* peek() { return has_any() ? slot(taken_) : nullptr; }

  /// Returns how many entries are there to be taken.
  std::uint32_t waiting() {
    const std::uint32_t claimed = header().produced.load(std::memory_order_acquire);
    // No honest producer is more than a ring ahead, or behind what it has published.
    if (claimed - released_ <= shape().capacity && claimed - released_ >= produced_ - released_) {
      produced_ = claimed;
    }
    return produced_ - taken_;
  }

  /// This moves as the producer's does. Every entry taken must have been released.
  bool move_to(std::byte* memory, RingShape new_shape) {
    assert(taken_ == released_);
    const std::uint32_t count = waiting();
    if (count > new_shape.capacity) return false;
    RingConsumer fresh{memory, new_shape};
    copy_to(fresh, taken_, count);
    *this = fresh;
    return true;
  }

  /// Has a fresh ring go on at the index where another is, with the same armings.
  void follow(const RingConsumer& old) {
    taken_ = released_ = produced_ = old.released_;
    header().consumed = header().produced = released_;
    for (std::size_t kind = 0; kind < header().armings.size(); ++kind)
      header().armings[kind] = old.header().armings[kind].load();
  }
  /// After follow(), and once the producer has moved over, this brings the old ring's entries.
  void take_over(RingConsumer& old) {
    for (std::uint32_t index = taken_; old.has_any(); ++index)
      std::memcpy(slot(index), old.take(), shape().stride);
  }

  /// Returns the index of the oldest slot that has not been handed back.
  std::uint32_t oldest() const { return released_; }
  /// Hands back the oldest slots that were taken.
  void release(std::uint32_t count) {
    header().consumed.store(released_ += count, std::memory_order_release);
  }

  /// Removes waiting entries, and keeps the order of the rest. Every entry taken must have been
  /// released.
  void remove_if(auto&& is_unwanted) {
    std::uint32_t removed = 0;
    for (std::uint32_t count = waiting(); count-- > 0;) {
      const std::uint32_t index = taken_ + count;
      if (is_unwanted(slot(index))) {
        ++removed;
      } else if (removed > 0) {
        std::memcpy(slot(index + removed), slot(index), shape().stride);
      }
    }
    taken_ += removed;
    release(removed);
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

}  // namespace spindrift::abi
