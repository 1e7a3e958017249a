// The transport asks for copies, and is told later that they are done. It sends and completes
// nothing that depends on a copy before then.
#pragma once

#include <span>
#include <vector>

#include "base/allocation.hpp"
#include "base/ring_deque.hpp"
#include "base/units.hpp"
#include "transport/memory.hpp"
#include "wire/run_builder.hpp"

namespace spindrift::transport {

struct WorkRequest;
class CopyListener;

/// A job says what a group of copies is for. A job without copies only keeps its place in the
/// queue.
struct CopyJob {
  enum class Kind : std::uint8_t {
    store,          // The job stores from `packet`, which has arrived.
    atomic,         // The job executes the atomic that has `psn`.
    local_action,   // The job holds a bind's or an invalidation's completion behind earlier copies.
    send_packet,    // The job fills `packet`, which is then sent.
    send_in_run,    // The job fills its part of `run`, which is sent after its last job.
    send_bare_ack,  // The job holds an ACK of `psn`, with no packet, behind earlier stores.
  };

  CopyListener* listener = nullptr;
  Kind kind = Kind::store;
  wire::Psn psn{};
  wire::Packet packet{};
  WorkRequest* request = nullptr;
  wire::RunBuilder* run = nullptr;
  wire::RunBuilder::Mark start{};  // The job's part of the run begins here.
  std::uint32_t charge = 0;        // An SRD packet has been promised this much of the window.

  bool sends() const { return kind >= Kind::send_packet; }
};

enum class CopyOutcome : std::uint8_t {
  done,
  faulted,    // The application has unmapped or protected the memory.
  gone,       // The application has ended.
  cancelled,  // An earlier job of this listener has faulted, or found the application gone.
};

class CopyListener : public Interface {
 public:
  /// The listener must not submit a job from here, because the queue is being walked.
  virtual void on_copied(CopyJob& job, CopyOutcome outcome) = 0;
  /// Returns whether one of its jobs can fail without cancelling the later ones.
  virtual bool has_independent_jobs() const { return false; }
};

/// Jobs take effect, and are reported, in the order in which they were submitted.
class CopyQueue : NonMovable {
 public:
  /// Returns whether so many calls of submit(), with so many copies in all, now need no allocation.
  [[gnu::always_inline]] bool make_room(std::size_t jobs, std::size_t copies,
                                        std::uint64_t& failures) {
    return spindrift::make_room(jobs_, jobs, failures) &&
           spindrift::make_room(copies_, copies, failures);
  }
  /// Returns whether keep() now needs no allocation for so many buffers.
  bool make_room_to_keep(std::size_t buffers, std::uint64_t& failures) {
    return spindrift::make_room(kept_, buffers, failures);
  }
  /// `memory` may be null for a job without copies.
  void submit(CopyJob&& job, Memory* memory = nullptr, std::span<const Copy> copies = {});
  /// Keeps further buffers that the latest job stores from, until it has been reported.
  void keep(std::span<const wire::Packet> buffers);

  /// Hands the copies over in batches as long as possible, and reports the jobs that finish.
  /// Returns how many did.
  std::size_t run(Urgency urgency = Urgency::may_wait);
  bool is_idle() const { return jobs_.empty(); }
  std::size_t jobs() const { return jobs_.size(); }
  std::size_t copies() const { return copies_.size(); }

 private:
  struct Entry {
    CopyJob job;
    Memory* memory = nullptr;
    std::size_t copies = 0;  // So many of its copies have not finished.
    CopyOutcome outcome = CopyOutcome::done;
    std::uint8_t kept = 0;
  };
  struct Batch {
    Memory* memory = nullptr;
    std::size_t copies = 0;
  };

  Batch next_batch() const;
  std::size_t report(std::size_t finished_copies);
  void cancel(const CopyListener& listener);

  std::vector<Entry> jobs_;
  std::vector<Copy> copies_;
  RingDeque<wire::Packet> kept_;
};

}  // namespace spindrift::transport
