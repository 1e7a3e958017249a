#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>

#include "abi/requests.hpp"
#include "base/allocation.hpp"
#include "base/intrusive_list.hpp"
#include "base/non_movable.hpp"
#include "engine/queue_pair_status.hpp"

namespace spindrift::engine {

/// Takes events to an application, from any core. A cookie is the application's name for an object.
/// An event for which there is no memory throws, and is not delivered.
class EventSink : public Interface {
 public:
  virtual void on_completion_event(abi::Handle channel, std::uint64_t cookie) = 0;
  virtual void on_async_event(ibv_event_type type, std::uint64_t cookie) = 0;
  /// Removes the unread events of an object, and says how many there were. Only the control thread
  /// calls it.
  virtual abi::Destroyed recall(abi::Handle channel, std::uint64_t cookie) = 0;
  /// Tells the operator that a queue pair has failed.
  virtual void on_failure(const QueuePairStatus& /*failed*/,
                          const transport::FailedRequest& /*request*/) noexcept {}
};

/// The events of one object, counted because destroying it has to wait for them.
class EventSource : public ListHook<> {
 public:
  EventSource(EventSink& sink, std::uint64_t cookie) : sink_(sink), cookie_(cookie) {}

  EventSink& sink() const { return sink_; }
  // These two return whether there was memory for the event.
  bool notify(abi::Handle channel) {
    if (!try_allocating([&] { sink_.on_completion_event(channel, cookie_); })) return false;
    ++completion_events_;
    return true;
  }
  bool raise(ibv_event_type type) {
    if (!try_allocating([&] { sink_.on_async_event(type, cookie_); })) return false;
    ++async_events_;
    return true;
  }

  /// Counts the events that have been delivered and not recalled.
  abi::Destroyed counts() const { return {completion_events_, async_events_}; }

  /// Takes back the events that the application has not read. Returns what counts() will be if no
  /// more are raised.
  abi::Destroyed recall(abi::Handle channel = abi::no_handle) {
    const abi::Destroyed before = counts();
    if (before.completion_events == 0 && before.async_events == 0) return {};
    const abi::Destroyed unread = sink_.recall(channel, cookie_);
    completion_events_ -= unread.completion_events;
    async_events_ -= unread.async_events;
    return {before.completion_events - unread.completion_events,
            before.async_events - unread.async_events};
  }

 private:
  EventSink& sink_;
  std::uint64_t cookie_;
  std::atomic<std::uint32_t> completion_events_ = 0;
  std::atomic<std::uint32_t> async_events_ = 0;
};

/// Returns false if there are listeners and the event has reached none, so that it can be raised
/// again.
inline bool raise_all(const IntrusiveList<EventSource>& listeners, ibv_event_type type) {
  bool is_done = listeners.empty();
  listeners.for_each([&](EventSource& each) { is_done |= each.raise(type); });
  return is_done;
}

}  // namespace spindrift::engine
