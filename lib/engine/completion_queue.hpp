#pragma once

#include "base/handle_table.hpp"
#include "base/intrusive_list.hpp"
#include "engine/core.hpp"
#include "engine/events.hpp"
#include "queue/entries.hpp"

namespace spindrift::engine {

class CompletionQueue : public Shared, public ListHook<> {
 public:
  CompletionQueue(Core& core, EventSink& events, const queue::CreateCompletionQueue& request,
                  std::byte* memory);

  /// Returns false if the queue has overrun, which it never recovers from.
  bool push(const ibv_wc& completion, bool solicited);
  /// Lets the application see the burst's completions.
  void publish();
  /// Returns false if the waiting completions do not fit.
  bool move_to(std::byte* memory, std::uint32_t entries) {
    return ring_.move_to(memory, queue::completion_ring_shape(entries));
  }
  queue::Destroyed recall_events() const { return events_.recall(channel_); }

 private:
  Core& core_;
  queue::RingProducer ring_;
  EventSource events_;
  queue::Handle channel_;
  std::uint32_t satisfies_ = 0;  // the kinds of arming that the unpublished completions answer
  bool wants_timestamps_;
  bool overrun_ = false;
};

}  // namespace spindrift::engine
