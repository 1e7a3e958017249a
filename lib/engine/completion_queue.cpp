#include "engine/completion_queue.hpp"

#include <cstring>

#include "abi/salvage.hpp"
#include "engine/session_slice.hpp"

namespace spindrift::engine {

bool CompletionRing::push(const ibv_wc& completion, bool solicited, abi::Origin origin) {
  std::byte* slot = whole_.overrun_.load(std::memory_order_relaxed) ? nullptr : ring_.claim();
  if (slot == nullptr) {
    on_overrun();
    return false;
  }
  const Duration time = whole_.wants_timestamps_ ? core_.clock.timestamp() : Duration{};
  const abi::CompletionEntry entry{completion, static_cast<std::uint64_t>(time.count()), origin, 0};
  std::memcpy(slot, &entry, sizeof entry);
  abi::set_serial(ring_, ring_.position() - 1);
  satisfies_ |= abi::for_any;
  if (solicited || completion.status != IBV_WC_SUCCESS) satisfies_ |= abi::for_solicited;
  core_.unpublished.push_back(*this);
  return true;
}

void CompletionRing::on_overrun() {
  if (!whole_.overrun_.exchange(true) && !report_overrun()) core_.unpublished.push_back(*this);
}

bool CompletionRing::report_overrun() {
  owes_overrun_ = !whole_.events_.raise(IBV_EVENT_CQ_ERR);
  if (owes_overrun_) ++core_.allocation_failures;
  return !owes_overrun_;
}

bool CompletionRing::publish() {
  if (session_ != nullptr && !session_->may_publish()) return false;
  ring_.publish();
  if (arming_ == nullptr) return false;
  const std::uint32_t satisfied = std::exchange(satisfies_, 0);
  if (mirror_) [[unlikely]] {
    mirror_->note_change(satisfied);
  } else if (has_channel() && (arming_->load() & satisfied) != 0) {
    // Of several cores, only the one that takes the arming away sends the event.
    const std::uint32_t arming = arming_->exchange(0);
    if (arming != 0 && !notify()) {
      arming_->fetch_or(arming);
      satisfies_ = satisfied;
      return false;
    }
  }
  return !owes_overrun_ || report_overrun();
}

bool CompletionRing::has_channel() const { return whole_.channel_ != abi::no_handle; }

bool CompletionRing::notify() {
  if (whole_.events_.notify(whole_.channel_)) return true;
  ++core_.allocation_failures;
  return false;
}

void CompletionRing::withdraw() {
  IntrusiveList<CompletionRing>::remove(*this);
  if (mirror_) mirror_->detach();
}

std::uint32_t CompletionRing::begin_resize() {
  arming_ = nullptr;
  return ring_.unconsumed();
}

void CompletionRing::move_to(std::byte* memory, abi::RingShape shape) {
  std::byte* const own = shape.for_core(memory, core_.index - whole_.first_core_);
  const std::uint32_t waiting = ring_.unconsumed();
  const bool has_overrun = waiting > shape.capacity;
  // As in any overrun, the oldest are kept.
  if (has_overrun) ring_.rewind(ring_.position() - (waiting - shape.capacity));
  // Only an application that scribbles on its ring can make this fail.
  if (!ring_.move_to(own, shape)) ring_ = {own, shape};
  if (has_overrun && session_->is_active()) on_overrun();
  for (std::uint32_t index = 0; index < ring_.position(); ++index) abi::set_serial(ring_, index);
}

void CompletionRing::end_resize() { arming_ = &whole_.rings_.front().ring_.notice(); }

CompletionQueue::CompletionQueue(const Device& device, EventSink& events,
                                 const abi::CreateCompletionQueue& request, std::byte* memory)
    : events_(events, request.cookie),
      channel_(request.channel),
      wants_timestamps_(request.wants_timestamps != 0) {
  const abi::RingShape shape = abi::completion_ring_shape(request.entries);
  for (const auto& slice : device.slices()) {
    rings_.emplace_back(*this, slice->core(), shape.for_core(memory, rings_.size()), shape);
  }
  for (CompletionRing& ring : rings_) ring.end_resize();
}

CompletionQueue::CompletionQueue(Core& core, EventSink& events,
                                 const abi::CreateCompletionQueue& request,
                                 std::unique_ptr<CompletionMirror> mirror)
    : events_(events, request.cookie),
      channel_(request.channel),
      wants_timestamps_(request.wants_timestamps != 0),
      first_core_(core.index) {
  const Shadow& shadow = mirror->shadow();
  CompletionRing& ring = rings_.emplace_back(*this, core, shadow.memory(), shadow.ring().shape());
  mirror->attach(ring);
  ring.mirror_ = std::move(mirror);
  ring.end_resize();
}

}  // namespace spindrift::engine
