#pragma once

#include <cstring>
#include <memory>
#include <new>

#include "engine/queue_pair.hpp"

namespace spindrift::engine {

/// An application's hold on a queue pair. Only an XRC receiver has more than one.
///
/// A queue pair is constructed and destroyed on its core, but the control thread allocates and
/// frees its storage. One call of free() can take milliseconds when it shrinks the heap.
class OpenQueuePair : NonMovable {
 public:
  struct Free {
    void operator()(void* storage) const { ::operator delete(storage); }
  };
  using Storage = std::unique_ptr<void, Free>;

  static Storage allocate() {
    static_assert(alignof(QueuePair) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    // Writing to it here spares the core the page faults, which are slow in a virtual machine.
    return Storage{std::memset(::operator new(sizeof(QueuePair)), 0, sizeof(QueuePair))};
  }

  OpenQueuePair(OpenXrcd* xrcd, EventSink& events, std::uint64_t cookie)
      : xrcd_(xrcd), events_(events, cookie) {}

  QueuePair& get() const { return *held_; }
  CoreIndex core() const { return wire::core_of(held_->number()); }
  EventSource& events() { return events_; }

  // These run on the queue pair's core.

  void create(Storage& storage, const QueuePair::Parts& parts,
              const abi::CreateQueuePair& request) {
    hold(*new (storage.get()) QueuePair{parts, request});
    std::ignore = storage.release();
  }

  void hold(QueuePair& qp) {
    held_ = &qp;
    qp.add_listener(events_);
  }

  /// Only one holder is told of any.
  abi::Payload payload() const {
    return held_->is_first_listener(events_) ? held_->payload() : abi::Payload{};
  }

  /// The last holder destroys the queue pair, and gets its storage and its payload.
  Storage close(abi::Payload& carried) {
    IntrusiveList<EventSource>::remove(events_);
    QueuePair* qp = std::exchange(held_, nullptr);
    if (qp->has_listeners()) return {};
    carried += qp->payload();
    std::destroy_at(qp);
    return Storage{qp};
  }

 private:
  QueuePair* held_ = nullptr;
  UseCounted::Use xrcd_;
  EventSource events_;
};

}  // namespace spindrift::engine
