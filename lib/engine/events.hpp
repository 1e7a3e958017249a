#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>

#include "base/intrusive_list.hpp"
#include "base/pinned.hpp"
#include "engine/queue_pair_status.hpp"
#include "queue/requests.hpp"

namespace spindrift::engine {

/// Takes events to an application, from any core. A cookie is the application's name for an object.
class EventSink : public Interface {
 public:
  virtual void on_completion_event(queue::Handle channel, std::uint64_t cookie) = 0;
  virtual void on_async_event(ibv_event_type type, std::uint64_t cookie) = 0;
  /// Removes the unread events of an object, and says how many there were.
  virtual queue::Destroyed recall(queue::Handle channel, std::uint64_t cookie) = 0;
  /// For the operator.
  virtual void on_failure(const QueuePairStatus& /*failed*/) noexcept {}
};

/// The events of one object, counted because destroying it has to wait for them.
class EventSource : public ListHook<> {
 public:
  EventSource(EventSink& sink, std::uint64_t cookie) : sink_(sink), cookie_(cookie) {}

  EventSink& sink() const { return sink_; }
  void notify(queue::Handle channel) {
    ++completion_events_;
    sink_.on_completion_event(channel, cookie_);
  }
  void raise(ibv_event_type type) {
    ++async_events_;
    sink_.on_async_event(type, cookie_);
  }

  /// Takes back those that the application has not read, and counts those that it has.
  queue::Destroyed recall(queue::Handle channel = queue::no_handle) const {
    if (completion_events_ == 0 && async_events_ == 0) return {};
    const queue::Destroyed unread = sink_.recall(channel, cookie_);
    return {completion_events_ - unread.completion_events, async_events_ - unread.async_events};
  }

 private:
  EventSink& sink_;
  std::uint64_t cookie_;
  std::atomic<std::uint32_t> completion_events_ = 0;
  std::atomic<std::uint32_t> async_events_ = 0;
};

inline void raise_all(const IntrusiveList<EventSource>& listeners, ibv_event_type type) {
  listeners.for_each([type](EventSource& each) { each.raise(type); });
}

}  // namespace spindrift::engine
