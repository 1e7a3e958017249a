#include "memory/client_memory.hpp"

namespace spindrift::memory {

using transport::CopyProgress;
using transport::Urgency;

CopyProgress ClientMemory::allowed_part(std::span<const Copy> batch, Urgency urgency) {
  using State = abi::PageMap::State;
  for (std::size_t index = 0; index < batch.size(); ++index) {
    const Copy& copy = batch[index];
    const auto* pages = static_cast<const abi::PageMap*>(copy.region);
    const State state = pages != nullptr
                            ? pages->state_of({copy.address, copy.address + copy.length})
                            : State::present;
    if (state == State::leaving && urgency == Urgency::may_wait) return {index};
    if (state != State::present) return {index, CopyProgress::Stop::fault};
  }
  return {batch.size()};
}

CopyProgress ClientMemory::copy_with_care(std::span<const Copy> batch, abi::CopyGate::View view,
                                          Urgency urgency) {
  if (view.is_closed() && urgency == Urgency::may_wait) return {};
  if (view.may_fault()) space_->expect_faults();
  if (!view.has_marked_pages()) return space_->copy(batch);
  const CopyProgress allowed = allowed_part(batch, urgency);
  const CopyProgress done = space_->copy(batch.first(allowed.finished));
  return done.finished == allowed.finished ? allowed : done;
}

CopyProgress ClientMemory::copy(std::span<const Copy> batch, Urgency urgency) {
  if (gone_) return {0, CopyProgress::Stop::gone};
  abi::CopyGate* const gate = gate_;
  const abi::CopyGate::View view = gate != nullptr ? gate->enter() : abi::CopyGate::View{0};
  const CopyProgress progress =
      view.is_plain() ? space_->copy(batch) : copy_with_care(batch, view, urgency);
  if (gate != nullptr) gate->leave();
  if (progress.stop == CopyProgress::Stop::gone || !touched_) [[unlikely]] {
    if (progress.stop == CopyProgress::Stop::gone) gone_ = true;
    touched_ = true;
    on_change_();
  }
  return progress;
}

}  // namespace spindrift::memory
