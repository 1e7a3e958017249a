// The doorbell of a context whose engine is on a card. A card cannot take bits out of the host's
// memory, as Doorbell's reader does, so it fetches records that say how far each ring has got.
//
// Every word has one writer. A card that has been lapped reads all of the context's rings instead,
// so a post never waits for it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "abi/ring.hpp"
#include "base/handle_table.hpp"
#include "base/limits.hpp"

namespace spindrift::abi {

enum class RingKind : std::uint8_t { sends, receives, shared_receives };

/// It is one word, so it is never seen half written.
struct DoorbellRecord {
  static constexpr std::uint32_t serial_mask = (1U << 27) - 1;
  static constexpr std::uint32_t produced_mask = (1U << 17) - 1;
  static_assert(limits::work_queue_depth <= produced_mask && limits::max_qp <= 1U << 18);

  std::uint64_t serial : 27;    // It is the record's index plus one.
  std::uint64_t produced : 17;  // These are the low bits of the ring's index.
  std::uint64_t kind : 2;
  std::uint64_t handle : 18;  // It is the queue pair's, or the shared receive queue's.
};

/// It lies in the host's memory, and starts out zeroed.
struct DoorbellQueue {
  static constexpr std::uint32_t capacity = 2048;

  /// A card that stops fetching stores a new number here, and then fetches once more.
  alignas(cache_line) std::atomic<std::uint32_t> naps;
  alignas(cache_line) std::atomic<std::uint32_t> rung;  // So many records have been written.
  alignas(cache_line) std::array<std::atomic<std::uint64_t>, capacity> records;
};

}  // namespace spindrift::abi
