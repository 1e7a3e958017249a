#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/non_movable.hpp"

namespace spindrift {

/// A queue that any thread may add to and one takes from, in which nobody waits for anybody. It
/// allocates for each item, so it suits rare events. Inbox is for the packet path.
template <class T>
class MpscQueue : NonMovable {
 public:
  MpscQueue() = default;
  ~MpscQueue() {
    while (front() != nullptr) pop();
  }

  /// This counts items that are still being added.
  std::size_t size() const { return size_; }

  /// Throws, having added nothing, if there is no memory.
  void push(T item) {
    auto* node = new Node{std::move(item), newest_.load(std::memory_order_relaxed)};
    ++size_;
    while (!newest_.compare_exchange_weak(node->next, node)) {
    }
  }

  // The rest is for the consumer.

  /// Returns the oldest item, or null.
  T* front() {
    if (oldest_ == nullptr && newest_ != nullptr) oldest_ = take_newest();
    return oldest_ != nullptr ? &oldest_->item : nullptr;
  }

  /// Removes the item that front() has returned.
  void pop() { unlink(oldest_); }

  /// It sees all that was added before the call. The others keep their order.
  void remove_if(auto&& is_unwanted) {
    Node** end = &oldest_;
    while (*end != nullptr) end = &(*end)->next;
    *end = take_newest();
    for (Node** link = &oldest_; *link != nullptr;) {
      if (is_unwanted((*link)->item)) {
        unlink(*link);
      } else {
        link = &(*link)->next;
      }
    }
  }

 private:
  struct Node {
    T item;
    Node* next;
  };

  /// Producers make a stack, which the consumer takes whole and reverses.
  Node* take_newest() {
    Node* first = nullptr;
    for (Node* node = newest_.exchange(nullptr); node != nullptr;)
      first = std::exchange(node, std::exchange(node->next, first));
    return first;
  }

  void unlink(Node*& link) {
    const std::unique_ptr<Node> taken{std::exchange(link, link->next)};
    --size_;
  }

  std::atomic<Node*> newest_ = nullptr;
  Node* oldest_ = nullptr;
  std::atomic<std::size_t> size_ = 0;
};

}  // namespace spindrift
