#include "engine/session_slice.hpp"

#include <cassert>

#include "engine/host_interface.hpp"
#include "engine/queue_pair.hpp"

namespace spindrift::engine {

SessionSlice::SessionSlice(const All& all, HostInterface& host, const memory::ClientMemory& memory)
    : all_(all),
      core_(host.device().core()),
      control_(host.device().device().control()),
      host_(&host),
      memory_(memory) {}

transport::CopyQueue& SessionSlice::copies() {
  return host_ != nullptr ? host_->copies() : copies_;
}

transport::CopyQueue& SessionSlice::xrc_copies() {
  return host_ != nullptr ? host_->copies() : core_.xrc_copies;
}

void SessionSlice::activate() {
  assert(core_.is_current());
  is_active_ = true;
  if (host_ == nullptr) core_.sessions.push_back(*this);
}

void SessionSlice::deactivate() {
  assert(core_.is_current() && copies_.is_idle());
  IntrusiveList<SessionSlice>::remove(*this);
  for (CompletionRing* next = core_.unpublished.front(); next != nullptr;) {
    CompletionRing& ring = *std::exchange(next, core_.unpublished.after(*next));
    if (ring.session() == this) IntrusiveList<CompletionRing>::remove(ring);
  }
  is_active_ = false;
}

void SessionSlice::reserve(abi::Handle handle) {
  if (handle >= qps_.size()) qps_.resize(handle + 1);
}

bool SessionSlice::quiesce() {
  assert(core_.is_current());
  core_.read_clock();
  if (host_ != nullptr) return host_->quiesce();
  // Progress may queue a job of its own, such as an ACK for the stores that have just finished.
  const auto is_idle = [this] { return copies_.is_idle() && core_.xrc_copies.is_idle(); };
  std::size_t finished = 0;
  do {
    finished = run_copies(transport::Urgency::now) + core_.xrc_copies.run(transport::Urgency::now);
    core_.progress();
  } while (finished > 0 && !is_idle());
  core_.publish();
  return is_idle();
}

void SessionSlice::end_quiet() {
  if (host_ != nullptr) return host_->end_quiet();
  quiesce();
}

void SessionSlice::attend_to(abi::Handle handle) {
  // The application can ring any bit, also for another core's queue pair.
  if (QueuePair* qp = handle < qps_.size() ? qps_[handle] : nullptr) qp->needs_attention();
}

bool SessionSlice::answer_doorbell() {
  return doorbell_->collect([this](abi::Handle handle) { attend_to(handle); });
}

void SessionSlice::ring(abi::Handle handle) {
  note_use();
  attend_to(handle);
}

void SessionSlice::note_use() {
  if (has_run_copies()) [[likely]]
    return;
  has_run_copies_ = true;
  control_.wake();  // The launcher is told whether its command has moved data.
}

std::size_t SessionSlice::run_copies(transport::Urgency urgency) {
  if (!has_copies()) return 0;
  note_use();
  const std::uint32_t binds = memory_.keys().binds_by(core_.index);
  if (std::exchange(binds_seen_, binds) != binds) await_other_cores();
  return copies_.run(urgency);
}

void SessionSlice::await_other_cores() {
  // What an earlier bind has held back need not wait for this one too.
  if (awaits_other_cores_) core_.publish();
  for (const SessionSlice& other : all_) {
    const bool may_copy = &other != this && other.is_active();
    awaited_phases_[other.core_.index] = may_copy ? other.core_.phase() : 0;
  }
  awaits_other_cores_ = true;
}

bool SessionSlice::have_other_bursts_ended() {
  awaits_other_cores_ = std::ranges::any_of(all_, [this](const SessionSlice& other) {
    const std::uint64_t phase = awaited_phases_[other.core_.index];
    return phase % 2 == 1 && other.core_.phase() == phase;
  });
  if (!awaits_other_cores_) ++releases_;
  return !awaits_other_cores_;
}

}  // namespace spindrift::engine
