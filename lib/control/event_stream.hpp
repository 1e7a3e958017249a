#pragma once

#include <rdma/ib_user_verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>

#include "base/intrusive_list.hpp"
#include "os/descriptor.hpp"

namespace spindrift::control {

/// A socket that libibverbs reads events from, as it would from the kernel's. Writing never
/// blocks: what the application has no room for waits here.
class EventStream : public ListHook<> {
 public:
  /// A completion event is this structure's first eight bytes.
  using Event = ib_uverbs_async_event_desc;

  /// While events wait, the stream is on the `backlogged` list and wants calls of flush().
  EventStream(std::size_t event_size, IntrusiveList<EventStream>& backlogged);

  const os::Descriptor& application_end() const { return application_end_; }
  void push(const Event& event);
  void flush();
  /// Takes back an object's unread events, whose pointer is about to dangle, and counts them.
  std::uint32_t recall(std::uint64_t cookie);

 private:
  bool try_send(const Event& event) const;

  std::size_t event_size_;
  IntrusiveList<EventStream>& backlogged_;
  os::Descriptor our_end_;
  os::Descriptor application_end_;
  std::deque<Event> backlog_;
};

}  // namespace spindrift::control
