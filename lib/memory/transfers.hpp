// One core's use of a copy engine: it numbers and counts the transfers, and runs lists of them.
#pragma once

#include <atomic>
#include <vector>

#include "memory/copy_engine.hpp"

namespace spindrift::memory {

struct HostCounters {
  std::uint64_t fetches = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t stores = 0;
  std::uint64_t stored_bytes = 0;
  std::uint64_t dropped = 0;  // These frames found no room to wait for the host.

  void for_each(auto&& visit) const {
    visit("host_fetches", fetches);
    visit("host_fetched_bytes", fetched_bytes);
    visit("host_stores", stores);
    visit("host_stored_bytes", stored_bytes);
    visit("host_dropped", dropped);
  }
};

class Transfers : NonMovable {
 public:
  using Verdict = CopyEngine::Verdict;
  /// The first transfer is number 1.
  using Number = std::uint64_t;

  Transfers(CopyEngine& engine, HostCounters& counters) : engine_(engine), counters_(counters) {}

  Verdict submit(const Transfer& transfer);
  Number latest() const { return submitted_; }
  /// Returns whether any have ended.
  bool poll();
  bool has_ended(Number number) const { return number <= ended_; }
  bool is_idle() const { return has_ended(submitted_); }

  /// A burst may move only so much, so that an engine whose copies end at once holds no core.
  void begin_burst() { allowance_ = burst_bytes; }
  bool is_burst_over() const { return allowance_ <= 0; }

  /// While it drains, no transfer begins.
  void set_draining(bool is_draining) { is_draining_ = is_draining; }

  /// Any thread may call this. Until restart(), no transfer begins, and none counts as ended.
  void halt() { is_halted_ = true; }
  /// A failure of the engine's halts it too.
  bool is_halted() const { return is_halted_; }
  /// Ends all transfers, with no word on which of them were made.
  void restart();

 private:
  static constexpr std::int64_t burst_bytes = 1 << 20;
  static constexpr std::int64_t cost_of_a_transfer = 256;

  CopyEngine& engine_;
  HostCounters& counters_;
  Number submitted_ = 0;
  Number ended_ = 0;
  std::int64_t allowance_ = burst_bytes;
  bool is_draining_ = false;
  std::atomic<bool> is_halted_ = false;
};

/// A list of transfers that is of use only when all have ended.
class TransferList {
 public:
  enum class State : std::uint8_t { under_way, done, refused };

  /// The list must not be under way. It keeps its memory.
  void clear();
  bool empty() const { return transfers_.empty(); }
  // These two throw if there is no memory.
  void fetch(std::uint64_t address, void* into, std::size_t size, bool is_fenced = false);
  void store(std::uint64_t address, void* from, std::size_t size, bool is_fenced = false);

  /// Submits as many as are taken. Once one is refused, it waits only for those before it.
  State advance(Transfers& through);

 private:
  std::vector<Transfer> transfers_;
  std::size_t submitted_ = 0;
  Transfers::Number last_ = 0;
  bool is_refused_ = false;
};

}  // namespace spindrift::memory
