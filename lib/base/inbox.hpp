#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "base/non_movable.hpp"

namespace spindrift {

/// A bounded queue that any thread may put into and one takes from. Nobody ever waits. Each slot
/// counts whose turn it is: at position p, p for the producer and p + 1 for the consumer.
template <class T>
class Inbox : NonMovable {
 public:
  /// A power of two.
  explicit Inbox(std::size_t capacity) : slots_(capacity), mask_(capacity - 1) {
    for (std::size_t index = 0; index < capacity; ++index) slots_[index].turn = index;
  }

  /// Returns false, and drops the item, if there is no room.
  bool put(T item) {
    for (std::size_t position = claimed_.load(std::memory_order_relaxed);;) {
      Slot& slot = slot_at(position);
      if (slot.turn.load(std::memory_order_acquire) < position) return false;
      if (claimed_.compare_exchange_weak(position, position + 1, std::memory_order_relaxed)) {
        slot.item = std::move(item);
        // Sequentially consistent, as is empty(), so that a consumer can go to sleep safely.
        slot.turn.store(position + 1);
        return true;
      }
    }
  }

  bool empty() { return slot_at(taken_).turn.load() != taken_ + 1; }

  std::optional<T> take() {
    if (empty()) return {};
    Slot& slot = slot_at(taken_);
    T item = std::move(slot.item);
    slot.turn.store(taken_++ + slots_.size(), std::memory_order_release);
    return item;
  }

 private:
  struct Slot {
    std::atomic<std::size_t> turn;
    T item;
  };

  Slot& slot_at(std::size_t position) { return slots_[position & mask_]; }

  std::vector<Slot> slots_;
  std::size_t mask_;
  alignas(64) std::atomic<std::size_t> claimed_ = 0;
  alignas(64) std::size_t taken_ = 0;
};

}  // namespace spindrift
