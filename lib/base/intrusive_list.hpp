#pragma once

namespace spindrift {

/// Inherit one hook, with its own tag, for each list that an object can be on at the same time.
/// An object leaves its lists when it is destroyed.
template <class Tag = void>
class ListHook {
 public:
  ListHook() = default;
  ListHook(const ListHook&) = delete;
  ListHook& operator=(const ListHook&) = delete;
  ~ListHook() { unlink(); }

 private:
  template <class, class>
  friend class IntrusiveList;

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

  ListHook* previous_ = this;
  ListHook* next_ = this;
};

/// A queue of objects that it does not own. No operation allocates.
template <class T, class Tag = void>
class IntrusiveList {
 public:
  bool empty() const { return head_.next_ == &head_; }
  T* front() const { return item(head_.next_); }
  T* back() const { return item(head_.previous_); }
  T* after(const T& member) const { return item(static_cast<const Hook&>(member).next_); }

  /// No member may leave meanwhile.
  void for_each(auto&& visit) const {
    for (T* member = front(); member != nullptr; member = after(*member)) visit(*member);
  }

  /// An object that is already queued keeps its place.
  void push_back(T& member) { insert(member, head_); }
  void push_front(T& member) { insert(member, *head_.next_); }

  T* pop_front() {
    T* first = front();
    if (first != nullptr) remove(*first);
    return first;
  }

  static void remove(T& member) { static_cast<Hook&>(member).unlink(); }

 private:
  using Hook = ListHook<Tag>;

  static void insert(Hook& hook, Hook& before) {
    if (hook.next_ != &hook) return;
    hook.previous_ = before.previous_;
    hook.next_ = &before;
    before.previous_->next_ = &hook;
    before.previous_ = &hook;
  }

  T* item(Hook* hook) const { return hook == &head_ ? nullptr : &static_cast<T&>(*hook); }

  Hook head_;
};

}  // namespace spindrift
