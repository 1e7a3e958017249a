#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace spindrift {

/// Finds objects that it does not own by a 32-bit key, usually within one cache line.
/// std::unordered_map takes three, and a division.
template <class Key, class T>
class FlatIndex {
 public:
  FlatIndex() = default;

  std::size_t size() const { return size_; }
  std::size_t capacity() const { return 4 * (mask_ + 1) / 5; }
  void reserve(std::size_t count) {
    while (count > capacity()) *this = doubled();
  }
  /// Returns a copy with twice the room.
  [[gnu::cold, gnu::noinline]] FlatIndex doubled() const {
    FlatIndex larger{2 * mask_ + 1, size_};
    for (const Slot& slot : std::span{slots_.get(), mask_ + 1}) {
      if (slot.item != nullptr) larger.place(slot);
    }
    return larger;
  }

  T* find(Key key) const { return slots_[position_of(key)].item; }

  /// Returns false if the key is taken.
  bool insert(Key key, T& item) {
    reserve(size_ + 1);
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
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would add to each idle queue pair of SRD
  using Slots = Slot[];

  FlatIndex(std::size_t mask, std::size_t size) : mask_(mask), size_(size) {}

  std::size_t following(std::size_t at) const { return (at + 1) & mask_; }
  void place(Slot slot) { slots_[position_of(slot.key)] = slot; }

  /// Where the key is, or would go.
  std::size_t position_of(Key key) const {
    std::size_t at = (static_cast<std::uint64_t>(key) * 0x9e3779b97f4a7c15 >> 32) & mask_;
    while (slots_[at].item != nullptr && slots_[at].key != key) at = following(at);
    return at;
  }

  std::size_t mask_ = 7;
  std::unique_ptr<Slots> slots_ = std::make_unique<Slots>(mask_ + 1);  // never full
  std::size_t size_ = 0;
};

}  // namespace spindrift
