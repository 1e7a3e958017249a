#pragma once

#include <deque>

#include "base/allocation.hpp"
#include "base/intrusive_list.hpp"
#include "sched/tx_scheduler.hpp"
#include "spray/sent_run.hpp"
#include "wire/run_builder.hpp"

namespace spindrift::spray {

/// This holds a flow's run, from its first record until its payloads have been copied in and it is
/// sent.
struct Run : wire::RunBuilder, ListHook<> {
  sched::Allowance promised;
  std::size_t reserved = 0;  // So many packets have room in the scoreboard.
  wire::Psn first_psn;
  wire::Psn last_psn;
  std::uint32_t copies = 0;  // Each stretch counts until its copy has ended either way.
  bool has_data = false;     // The window does not count a run of only acknowledgements.

  /// Returns what one of its packets costs the window.
  std::uint32_t charge_of(std::size_t index) const {
    return has_data ? charge_for_packet(size_of(index)) : 0;
  }
  Bytes charge() const {
    if (count() == 0) return 0;
    return static_cast<Bytes>((count() - 1) * charge_of(0) + charge_of(count() - 1));
  }
};

class RunPool : NonMovable {
 public:
  /// Gives none if there is no memory.
  Run* acquire(std::uint64_t& failures) {
    Run* run = free_.pop_front();
    return run != nullptr ? run : create(failures);
  }

  void release(Run& run) {
    run.clear();
    run.has_data = false;
    run.reserved = 0;
    free_.push_front(run);
  }

 private:
  [[gnu::cold, gnu::noinline]] Run* create(std::uint64_t& failures) {
    Run* run = nullptr;
    try_allocating(failures, [&] { run = &storage_.emplace_back(); });
    return run;
  }

  IntrusiveList<Run> free_;
  std::deque<Run> storage_;
};

}  // namespace spindrift::spray
