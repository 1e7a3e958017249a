// Read-copy-update: data that one thread changes and others read without a lock.
//
// The writer never changes what a reader may be using. It publishes a replacement, and frees the
// old one after a grace period, which ends when each reader has been seen between two uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/function_ref.hpp"
#include "base/non_movable.hpp"

namespace spindrift {

template <class T>
class Published : NonMovable {
 public:
  explicit Published(std::unique_ptr<T> first) : current_(first.release()) {}
  ~Published() { delete current_.load(); }

  T* operator->() const { return current_.load(std::memory_order_acquire); }
  T& operator*() const { return *operator->(); }

  /// `synchronize` waits for a grace period.
  void replace(std::unique_ptr<T> next, FunctionRef synchronize) {
    const std::unique_ptr<T> old{current_.exchange(next.release())};
    synchronize();
  }

 private:
  std::atomic<T*> current_;
};

/// Owns objects that readers find by a 32-bit key other than 0.
template <class T>
class RcuIndex : NonMovable {
 public:
  RcuIndex() = default;
  ~RcuIndex() {
    for_each([](T& item) { delete &item; });
  }

  T* find(std::uint32_t key) const {
    const auto [slot, is_taken] = table_->search(key);
    return is_taken ? slot.item.load(std::memory_order_acquire) : nullptr;
  }

  // The rest is for the writer.

  std::size_t size() const { return size_; }

  void for_each(auto&& visit) const {
    for (const Slot& slot : table_->slots) {
      if (T* item = slot.item) visit(*item);
    }
  }

  /// The key must be free. Throws, having changed nothing, if there is no memory.
  void insert(std::uint32_t key, std::unique_ptr<T> item, FunctionRef synchronize) {
    assert(key != 0 && find(key) == nullptr);
    if (2 * table_->taken >= table_->slots.size()) rebuild(synchronize);
    table_->put(key, item.release());
    ++size_;
  }

  /// Puts another object in the place of one that is there, or removes it if given null.
  void replace(std::uint32_t key, std::unique_ptr<T> item, FunctionRef synchronize) {
    assert(find(key) != nullptr);
    if (!item) --size_;
    const std::unique_ptr<T> old{table_->search(key).slot.item.exchange(item.release())};
    synchronize();
  }

 private:
  static constexpr std::size_t min_slots = 64;

  /// A slot keeps its key when its item goes, so that no reader's search is cut short.
  struct Slot {
    std::atomic<std::uint32_t> key = 0;
    std::atomic<T*> item = nullptr;
  };

  struct Table {
    struct Found {
      Slot& slot;
      bool is_taken;
    };

    explicit Table(std::size_t count) : slots(count), mask(count - 1) {}

    /// Returns the slot that has the key, or else the one that it would get.
    Found search(std::uint32_t key) {
      for (std::size_t at = key * std::uint64_t{0x9e3779b97f4a7c15} >> 32;; ++at) {
        Slot& slot = slots[at & mask];
        const std::uint32_t present = slot.key.load(std::memory_order_acquire);
        if (present == 0 || present == key) return {slot, present != 0};
      }
    }

    void put(std::uint32_t key, T* item) {
      const auto [slot, is_taken] = search(key);
      slot.item = item;
      slot.key = key;
      if (!is_taken) ++taken;
    }

    std::vector<Slot> slots;
    std::size_t mask;
    std::size_t taken = 0;
  };

  void rebuild(FunctionRef synchronize) {
    auto fresh = std::make_unique<Table>(std::max(min_slots, std::bit_ceil(3 * (size_ + 1))));
    for (const Slot& slot : table_->slots) {
      if (T* item = slot.item) fresh->put(slot.key, item);
    }
    table_.replace(std::move(fresh), synchronize);
  }

  Published<Table> table_{std::make_unique<Table>(min_slots)};
  std::size_t size_ = 0;
};

}  // namespace spindrift
