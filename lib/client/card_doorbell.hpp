#pragma once

#include <bit>
#include <mutex>

#include "abi/doorbell_queue.hpp"
#include "base/non_movable.hpp"

namespace spindrift::client {

/// The host's end of a DoorbellQueue. Any thread may ring.
class CardDoorbell : NonMovable {
 public:
  explicit CardDoorbell(std::byte* memory)
      : queue_(*reinterpret_cast<abi::DoorbellQueue*>(memory)) {}

  /// Call it after publishing the ring that starts at `memory`.
  void ring(abi::RingKind kind, Handle handle, const std::byte* memory) {
    using Record = abi::DoorbellRecord;
    const auto& header = *reinterpret_cast<const abi::RingHeader*>(memory);
    const std::lock_guard lock{mutex_};
    // The index is read under the lock, so that a later record never has an earlier one.
    const Record record{(rung_ + 1) & Record::serial_mask, header.produced & Record::produced_mask,
                        static_cast<unsigned>(kind) & 3U, handle & (limits::max_qp - 1)};
    queue_.records[rung_ % abi::DoorbellQueue::capacity] = std::bit_cast<std::uint64_t>(record);
    queue_.rung = ++rung_;
  }

  /// Call it after ring(). Returns true once for each time that the card has stopped fetching.
  bool must_wake() {
    const std::uint32_t naps = queue_.naps;
    return naps != naps_ended_ && naps_ended_.exchange(naps) != naps;
  }

 private:
  abi::DoorbellQueue& queue_;
  std::mutex mutex_;
  std::uint32_t rung_ = 0;
  std::atomic<std::uint32_t> naps_ended_ = 0;
};

}  // namespace spindrift::client
