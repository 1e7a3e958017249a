#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <utility>

#include "base/pinned.hpp"

namespace spindrift {

/// Room for objects that come and go. It grows to their peak number, and then never allocates.
/// Whoever creates one must destroy it.
template <class T>
class Pool : Pinned {
 public:
  std::size_t size() const { return size_; }

  template <class... Arguments>
  T& create(Arguments&&... arguments) {
    Slot& slot = free_ != nullptr ? *std::exchange(free_, free_->next) : slots_.emplace_back();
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

  std::deque<Slot> slots_;
  Slot* free_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace spindrift
