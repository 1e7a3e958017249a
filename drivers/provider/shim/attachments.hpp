#pragma once

#include <atomic>
#include <cstdlib>
#include <new>

namespace spindrift::shim {

/// What the shim keeps beside some of libc's open objects. It takes no lock, which a fork could
/// leave held, and so its nodes are used again and never freed.
template <class State>
class Attachments {
 public:
  State* find(const void* owner) const {
    Node* node = node_of(owner);
    return node != nullptr && owner != nullptr ? &node->state : nullptr;
  }

  /// Null if there is no memory.
  State* add(const void* owner) {
    for (Node* node = first_; node != nullptr; node = node->next) {
      const void* none = nullptr;
      if (node->owner.compare_exchange_strong(none, owner)) return new (&node->state) State{};
    }
    void* memory = std::malloc(sizeof(Node));
    if (memory == nullptr) return nullptr;
    auto* node = new (memory) Node{owner, first_, {}};
    while (!first_.compare_exchange_weak(node->next, node)) continue;
    return &node->state;
  }

  void remove(const void* owner) { node_of(owner)->owner = nullptr; }

 private:
  struct Node {
    std::atomic<const void*> owner;
    Node* next;
    State state;
  };

  Node* node_of(const void* owner) const {
    Node* node = first_;
    while (node != nullptr && node->owner != owner) node = node->next;
    return node;
  }

  std::atomic<Node*> first_{nullptr};
};

}  // namespace spindrift::shim
