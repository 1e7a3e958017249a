#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "base/refusal.hpp"

namespace spindrift {

using Handle = std::uint32_t;

/// Owns the objects that a client names by small numbers.
template <class T>
class HandleTable {
 public:
  explicit HandleTable(std::size_t limit, Handle first = 0) : limit_(limit), first_(first) {}

  std::size_t size() const { return slots_.size() - free_.size(); }

  /// No handle has been this large.
  Handle end() const { return first_ + static_cast<Handle>(slots_.size()); }
  bool is_full() const { return size() == limit_; }

  template <class... Arguments>
  Handle create(Arguments&&... arguments) {
    if (free_.empty()) {
      require(slots_.size() < limit_, ENOMEM);
      free_.reserve(std::bit_ceil(slots_.size() + 1));  // so that destroy() cannot fail
      slots_.emplace_back();
      free_.push_back(static_cast<Handle>(slots_.size() - 1));
    }
    const Handle index = free_.back();
    slots_[index].emplace(std::forward<Arguments>(arguments)...);
    free_.pop_back();
    return first_ + index;
  }

  T* find(Handle handle) const {
    const Handle index = handle - first_;
    return index < slots_.size() && slots_[index] ? &*slots_[index] : nullptr;
  }

  T& at(Handle handle) const {
    T* found = find(handle);
    if (found == nullptr) fail(ENOENT, "no such handle");
    return *found;
  }

  void destroy(Handle handle) {
    at(handle);
    slots_[handle - first_].reset();
    free_.push_back(handle - first_);
  }

  void for_each(auto&& visit) const {
    for (auto& slot : slots_) {
      if (slot) visit(*slot);
    }
  }

 private:
  std::size_t limit_;
  Handle first_;
  mutable std::deque<std::optional<T>> slots_;  // which never move
  std::vector<Handle> free_;
};

/// Counts the objects that depend on one, which cannot be destroyed before them.
class UseCounted : NonMovable {
 public:
  /// Of one object, or of none.
  class Use : NonMovable {
   public:
    explicit Use(UseCounted* used) : used_(used) {
      if (used_ != nullptr) used_->acquire();
    }
    ~Use() {
      if (used_ != nullptr) used_->release();
    }

   private:
    UseCounted* used_;
  };

  std::size_t users() const { return users_; }
  bool is_in_use() const { return users_ > 0; }
  void acquire() { ++users_; }
  void release() { --users_; }

 private:
  std::size_t users_ = 0;
};

}  // namespace spindrift
