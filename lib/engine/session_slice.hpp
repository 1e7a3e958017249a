#pragma once

#include <array>
#include <atomic>
#include <deque>

#include "abi/doorbell.hpp"
#include "abi/requests.hpp"
#include "engine/control_plane.hpp"
#include "memory/client_memory.hpp"

namespace spindrift::engine {

/// One core's part of a session: its doorbell, and its copies to and from the application.
class SessionSlice : public ListHook<> {
 public:
  using All = std::deque<SessionSlice>;

  SessionSlice(const All& all, Core& core, ControlPlane& control, abi::Doorbell& doorbell,
               const memory::ClientMemory& memory)
      : all_(all), core_(core), control_(control), doorbell_(&doorbell), memory_(memory) {}
  /// The host's interface stands in for this one's doorbell and its queue of copies.
  SessionSlice(const All& all, HostInterface& host, const memory::ClientMemory& memory);

  // Any thread may call these.

  Core& core() const { return core_; }
  /// A core knows nothing of a session until it is given one of its queues.
  bool is_active() const { return is_active_; }
  bool has_run_copies() const { return has_run_copies_.load(std::memory_order_relaxed); }
  transport::CopyQueue& copies();
  transport::CopyQueue& xrc_copies();

  // Messages call these.

  void activate();
  void deactivate();
  /// Makes sure that attach() needs no memory for this handle.
  void reserve(abi::Handle handle);
  /// Says which queue pair a bit of the doorbell stands for, if any.
  void attach(abi::Handle handle, QueuePair* qp) { qps_[handle] = qp; }
  /// Finishes the copies under way, and makes their completions visible. Returns false if a copy
  /// has to wait, so that the core can go on with its other work.
  bool quiesce();
  /// Makes visible what a message has done since quiesce().
  void end_quiet();

  // Bursts call these.

  abi::Doorbell& doorbell() { return *doorbell_; }
  bool answer_doorbell();
  /// A host has posted to this queue pair.
  void ring(abi::Handle handle);
  bool has_copies() const { return !copies_.is_idle(); }
  std::size_t run_copies(transport::Urgency urgency = transport::Urgency::may_wait);
  /// A window's old key may have let another core begin a copy. So after a bind, the session's
  /// completions on this core stay unpublished until the other cores' bursts are over.
  bool may_publish() { return !awaits_other_cores_ || have_other_bursts_ended(); }
  /// Returns whether that wait is over for every bind so far, also for those of this burst.
  bool has_outlasted_binds() {
    return binds_seen_ == memory_.keys().binds_by(core_.index) && may_publish();
  }
  /// Counts the waits that have ended.
  std::uint32_t releases() const { return releases_; }

 private:
  void attend_to(abi::Handle handle);
  void note_use();
  [[gnu::cold]] void await_other_cores();
  [[gnu::cold]] bool have_other_bursts_ended();

  const All& all_;
  Core& core_;
  ControlPlane& control_;
  abi::Doorbell* doorbell_ = nullptr;
  HostInterface* host_ = nullptr;
  const memory::ClientMemory& memory_;
  std::deque<QueuePair*> qps_;  // The index is the handle. Other cores' queue pairs are null.
  transport::CopyQueue copies_;
  std::uint32_t binds_seen_ = 0;
  std::uint32_t releases_ = 0;
  bool awaits_other_cores_ = false;
  std::atomic<bool> is_active_ = false;
  std::atomic<bool> has_run_copies_ = false;
  std::array<std::uint64_t, wire::max_cores> awaited_phases_{};
};

}  // namespace spindrift::engine
