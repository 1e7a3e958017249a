#include "engine/completion_queue.hpp"

#include <cstring>

namespace spindrift::engine {

CompletionQueue::CompletionQueue(Core& core, EventSink& events,
                                 const queue::CreateCompletionQueue& request, std::byte* memory)
    : core_(core),
      ring_(memory, queue::completion_ring_shape(request.entries)),
      events_(events, request.cookie),
      channel_(request.channel),
      wants_timestamps_(request.wants_timestamps != 0) {}

bool CompletionQueue::push(const ibv_wc& completion, bool solicited) {
  std::byte* slot = overrun_ ? nullptr : ring_.claim();
  if (slot == nullptr) {
    if (!std::exchange(overrun_, true)) events_.raise(IBV_EVENT_CQ_ERR);
    return false;
  }
  const Duration time = wants_timestamps_ ? core_.clock.timestamp() : Duration{};
  const queue::CompletionEntry entry{completion, static_cast<std::uint64_t>(time.count())};
  std::memcpy(slot, &entry, sizeof entry);
  satisfies_ |= queue::for_any;
  if (solicited || completion.status != IBV_WC_SUCCESS) satisfies_ |= queue::for_solicited;
  core_.unpublished.push_back(*this);
  return true;
}

void CompletionQueue::publish() {
  ring_.publish();
  const std::uint32_t satisfied = std::exchange(satisfies_, 0);
  if (channel_ != queue::no_handle && (ring_.notice().load() & satisfied) != 0) {
    ring_.notice().store(0);
    events_.notify(channel_);
  }
}

}  // namespace spindrift::engine
