#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace spindrift {

/// An indexable queue that grows to its peak size and then, unlike std::deque, never allocates.
template <class T>
class RingDeque {
 public:
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return slots_.size(); }
  void reserve(std::size_t count) {
    while (count > slots_.size()) grow();
  }
  T& operator[](std::size_t index) { return slots_[(head_ + index) & mask_]; }
  const T& operator[](std::size_t index) const { return slots_[(head_ + index) & mask_]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }

  T& push_back(T value) {
    if (size_ == slots_.size()) grow();
    return (*this)[size_++] = std::move(value);
  }

  /// These two leave the slots as they are, for a user that keeps them in a known state.
  void extend(std::size_t count) {
    reserve(size_ + count);
    size_ += count;
  }
  void drop_front(std::size_t count) {
    head_ += count;
    size_ -= count;
  }

  T pop_front() {
    T first = std::move(front());
    ++head_;
    --size_;
    return first;
  }

 private:
  [[gnu::cold, gnu::noinline]] void grow() {
    std::vector<T> larger(std::max<std::size_t>(8, 2 * slots_.size()));
    for (std::size_t i = 0; i < size_; ++i) larger[i] = std::move((*this)[i]);
    slots_ = std::move(larger);
    head_ = 0;
    mask_ = slots_.size() - 1;
  }

  std::vector<T> slots_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
  std::size_t mask_ = 0;
};

}  // namespace spindrift
