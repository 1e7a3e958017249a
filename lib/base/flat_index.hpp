#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace spindrift {

/// Finds objects that it does not own by a 32-bit key, usually within one cache line.
/// std::unordered_map takes three, and a division.
template <class Key, class T>
class FlatIndex {
 public:
  std::size_t size() const { return size_; }
  T* find(Key key) const { return slots_[position_of(key)].item; }

  /// Returns false if the key is taken.
  bool insert(Key key, T& item) {
    if (5 * (size_ + 1) > 4 * slots_.size()) grow();
    Slot& slot = slots_[position_of(key)];
    if (slot.item != nullptr) return false;
    slot = {key, &item};
    ++size_;
    return true;
  }

  void erase(Key key) {
    std::size_t at = position_of(key);
    if (std::exchange(slots_[at].item, nullptr) == nullptr) return;
    --size_;
    // A search stops at a gap, so the rest of the run is put in again.
    for (at = following(at); slots_[at].item != nullptr; at = following(at))
      place(std::exchange(slots_[at], {}));
  }

 private:
  struct Slot {
    Key key{};
    T* item = nullptr;
  };

  std::size_t following(std::size_t at) const { return (at + 1) & (slots_.size() - 1); }
  void place(Slot slot) { slots_[position_of(slot.key)] = slot; }

  /// Where the key is, or would go.
  std::size_t position_of(Key key) const {
    std::size_t at =
        (static_cast<std::uint64_t>(key) * 0x9e3779b97f4a7c15 >> 32) & (slots_.size() - 1);
    while (slots_[at].item != nullptr && slots_[at].key != key) at = following(at);
    return at;
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.item != nullptr) place(slot);
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(8);  // a power of two, and never full
  std::size_t size_ = 0;
};

}  // namespace spindrift
