// Decides when a poll that finds nothing gives its CPU away. The engine or the peer may be waiting
// for that very CPU, but so may a stranger, who keeps it for a whole time slice.
//
// Threads may race here, and a lost update does no harm.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "abi/page_map.hpp"

namespace spindrift::verbs {

/// Tells a program that spins on one completion queue from an event loop that only looks in.
class Spin {
 public:
  using Clock = std::chrono::steady_clock;

  /// Call it when the queue has had something, or has been armed.
  void end() { polls_.store(0, std::memory_order_relaxed); }
  /// Returns whether the program is spinning.
  bool on_empty_poll(Clock::time_point now);
  /// The time that the poll itself has taken is no pause of the program's.
  void resume(Clock::time_point now) { last_.store(now, std::memory_order_relaxed); }

 private:
  std::atomic<unsigned> polls_ = 0;
  std::atomic<Clock::time_point> last_{};
};

/// There is one for each context whose engine is in another process.
class Waiting {
 public:
  /// Naps leave the CPU to the engine, which a card has no use for.
  void never_nap() { has_spare_cpus_ = true; }

  void on_post() {
    streamed_.store(0, std::memory_order_relaxed);
    has_traffic_.store(true, std::memory_order_relaxed);
  }

  void on_found() {
    patient_polls_.store(0, std::memory_order_relaxed);
    has_traffic_.store(true, std::memory_order_relaxed);
  }

  /// With enough for the engine to do, and few CPUs, pollers nap until one finds something.
  void note_backlog(unsigned mebibytes) {
    if (mebibytes < min_backlog || has_spare_cpus_) return;
    backlog_.store(mebibytes, std::memory_order_relaxed);
    patient_polls_.store(max_naps + polls_before_napping, std::memory_order_relaxed);
  }

  /// A stream of large messages that the application does not answer keeps the engine as busy.
  void note_polled(const ibv_wc& completion) {
    if (completion.byte_len < min_streamed_message || (completion.opcode & IBV_WC_RECV) == 0)
      return;
    const std::uint64_t bytes = streamed_.load(std::memory_order_relaxed) + completion.byte_len;
    streamed_.store(bytes, std::memory_order_relaxed);
    if (bytes >> 20 >= min_backlog) note_backlog(min_backlog);
  }

  /// Yields or naps, if that can help.
  void on_empty_poll(Spin& spin, const abi::CopyGate& gate);

 private:
  static constexpr unsigned polls_before_napping = 3;
  static constexpr unsigned max_naps = 50;
  static constexpr unsigned min_backlog = 2;  // MiB
  static constexpr std::uint32_t min_streamed_message = 16 << 10;

  /// Returns whether the engine has copied for this context since the last call.
  bool note_copies(const abi::CopyGate& gate);
  void give_way();

  bool has_spare_cpus_ = ::sysconf(_SC_NPROCESSORS_ONLN) > 4;
  std::atomic<bool> has_traffic_ = false;
  std::atomic<std::uint32_t> batches_seen_ = 0;
  std::atomic<unsigned> patient_polls_ = 0;
  std::atomic<unsigned> backlog_ = 0;
  std::atomic<std::uint64_t> streamed_ = 0;  // These bytes have been received since the last post.
};

}  // namespace spindrift::verbs
