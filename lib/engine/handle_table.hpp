#pragma once

#include <cerrno>
#include <memory>
#include <vector>

#include "base/pinned.hpp"
#include "os/error.hpp"
#include "queue/requests.hpp"

namespace spindrift::engine {

using os::require;

/// Owns the objects that a client names by small numbers.
template <class T>
class HandleTable {
 public:
  explicit HandleTable(std::size_t limit) : limit_(limit) {}

  std::size_t size() const { return slots_.size() - free_.size(); }

  template <class... Arguments>
  queue::Handle create(Arguments&&... arguments) {
    if (free_.empty()) {
      require(slots_.size() < limit_, ENOMEM);
      slots_.emplace_back();
      free_.reserve(slots_.capacity());  // so that destroy() cannot fail
      free_.push_back(static_cast<queue::Handle>(slots_.size() - 1));
    }
    const queue::Handle handle = free_.back();
    slots_[handle] = std::make_unique<T>(std::forward<Arguments>(arguments)...);
    free_.pop_back();
    return handle;
  }

  T* find(queue::Handle handle) const {
    return handle < slots_.size() ? slots_[handle].get() : nullptr;
  }

  T& at(queue::Handle handle) const {
    T* found = find(handle);
    if (found == nullptr) os::fail(EINVAL, "no such handle");
    return *found;
  }

  void destroy(queue::Handle handle) {
    slots_[handle].reset();
    free_.push_back(handle);
  }

  void for_each(auto&& visit) const {
    for (const auto& slot : slots_) {
      if (slot) visit(*slot);
    }
  }

 private:
  std::size_t limit_;
  std::vector<std::unique_ptr<T>> slots_;
  std::vector<queue::Handle> free_;
};

/// Counts the objects that depend on one, which cannot be destroyed before them.
class Shared : Pinned {
 public:
  class Use : Pinned {
   public:
    explicit Use(Shared& used) : used_(used) { used_.acquire(); }
    ~Use() { used_.release(); }

   private:
    Shared& used_;
  };

  bool is_in_use() const { return users_ > 0; }
  void acquire() { ++users_; }
  void release() { --users_; }

 private:
  std::size_t users_ = 0;
};

}  // namespace spindrift::engine
