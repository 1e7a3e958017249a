#pragma once

#include <utility>
#include <vector>

#include "engine/ring_mirror.hpp"

namespace spindrift::engine {

/// Takes to one program on a host what the engine has done to its rings. A *round* posts a snapshot
/// of them all, in the order on which abi/salvage.hpp relies: the completions, the slots that go
/// back, and then the completion queues' indices. Events follow.
class CompletionPoster : NonMovable {
 public:
  using State = memory::TransferList::State;

  // Mirrors put themselves on these.
  WorkMirror::ChangedList changed_work;
  CompletionMirror::ChangedList changed_completions;

  bool has_changes() const { return !changed_work.empty() || !changed_completions.empty(); }
  /// The core must have published its completions.
  void begin_round() { phase_ = Phase::snapshot; }
  bool is_in_round() const { return phase_ != Phase::idle; }
  /// It may throw for want of memory, and can then be called again.
  State advance(memory::Transfers& transfers);
  /// No transfer may be under way.
  void give_up();
  /// Returns once that a queue pair's failure has reached the host.
  bool take_failure() { return std::exchange(has_posted_failure_, false); }

 private:
  enum class Phase : std::uint8_t { idle, snapshot, room, planning, storing };

  void take_snapshot();
  void plan_stores();
  void on_posted();

  IntrusiveList<WorkMirror, Posting> work_;
  IntrusiveList<CompletionMirror, Posting> completions_;
  std::vector<WorkMirror::StandIn> stand_ins_;
  memory::TransferList list_;
  Phase phase_ = Phase::idle;
  bool has_posted_failure_ = false;
};

}  // namespace spindrift::engine
