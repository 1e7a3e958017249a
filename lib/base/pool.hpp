#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <utility>

#include "base/non_movable.hpp"

namespace spindrift {

/// Room for objects that come and go. It grows to their peak number, and then never allocates.
/// Whoever creates one must destroy it.
template <class T>
class Pool : NonMovable {
 public:
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return capacity_; }
  void reserve(std::size_t count) {
    while (capacity_ < count) grow();
  }

  template <class... Arguments>
  T& create(Arguments&&... arguments) {
    reserve(size_ + 1);
    Slot& slot = *std::exchange(free_, free_->next);
    ++size_;
    return *std::construct_at(reinterpret_cast<T*>(slot.room.data()),
                              std::forward<Arguments>(arguments)...);
  }

  void destroy(T& object) {
    auto* slot = reinterpret_cast<Slot*>(&object);
    std::destroy_at(&object);
    slot->next = std::exchange(free_, slot);
    --size_;
  }

 private:
  struct Slot {
    alignas(T) std::array<std::byte, sizeof(T)> room;
    Slot* next;
  };

  [[gnu::cold, gnu::noinline]] void grow() {
    Slot& slot = slots_.emplace_back();
    slot.next = std::exchange(free_, &slot);
    ++capacity_;
  }

  std::deque<Slot> slots_;
  Slot* free_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace spindrift
