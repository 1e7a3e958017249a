#pragma once

#include <rdma/ib_user_verbs.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>

#include "base/mpsc_queue.hpp"
#include "os/descriptor.hpp"

namespace spindrift::control {

/// A socket that libibverbs reads events from, as it would from the kernel's. Writing never
/// blocks: what the application has no room for waits here. Any core may push, and
/// never waits for the control thread, which does the rest.
class EventStream : NonMovable {
 public:
  /// A completion event is this structure's first eight bytes.
  using Event = ib_uverbs_async_event_desc;

  /// Asks for a call of flush() in a little while.
  using OnBacklog = std::function<void()>;

  EventStream(std::size_t event_size, const OnBacklog& on_backlog);

  const os::Descriptor& application_end() const { return application_end_; }
  /// Throws, having kept nothing, if the event has to wait and there is no memory.
  void push(const Event& event);
  void flush();
  /// Takes back an object's unread events, whose pointer is about to dangle, and counts them.
  std::uint32_t recall(std::uint64_t cookie);

 private:
  bool try_send(const Event& event) const;
  void recall_unread();

  std::size_t event_size_;
  const OnBacklog& on_backlog_;
  os::Descriptor our_end_;
  os::Descriptor application_end_;
  std::deque<Event> backlog_;
  MpscQueue<Event> newer_;  // These came after the events in the backlog.
  /// This counts the events in both queues, and a recall under way. While there are any, the cores
  /// add to `newer_`.
  std::atomic<std::size_t> ahead_ = 0;
  std::atomic<std::uint32_t> senders_ = 0;  // cores that may be writing to the socket
};

}  // namespace spindrift::control
