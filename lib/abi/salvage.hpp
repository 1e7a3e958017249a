// Every request completes once, though the engine may be killed between any two of its stores.
//
// The engine writes a completion, then hands back a slot, and publishes completions only at the end
// of its burst. A completion's serial number shows that it is whole, published or not. Its origin
// says whether it still has its slot. A card writes many completions before it hands their slots
// back, all at once.
//
// Slots go back oldest first, and SRD completes in any order. The slot of a finished request then
// takes over the id in the oldest, so the ring always holds the ids of all that are unfinished.
#pragma once

#include <cstddef>

#include "abi/entries.hpp"

namespace spindrift::abi {

/// Keeps the compiler from moving a store across it. Being killed is like a signal.
inline void keep_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

inline void set_serial(const Ring& completions, std::uint32_t index) {
  const std::uint32_t serial = index + 1;
  keep_order();
  std::memcpy(completions.slot(index) + offsetof(CompletionEntry, serial), &serial, sizeof serial);
  keep_order();
}

/// Makes the finished request's slot stand for the oldest request, once the oldest slot has been
/// handed back.
void stand_in(const Ring& sends, std::uint32_t finished, std::uint32_t oldest);

/// Returns whether the slot has come to stand in since the oldest slot was `oldest`.
bool stands_in_since(const Ring& sends, std::uint32_t index, std::uint32_t oldest);

/// The engine's end of a ring, once the engine has gone.
class AbandonedRing : public Ring {
 public:
  using Ring::Ring;

  bool is_empty() const { return produced() == consumed(); }

  // This one is for a completion ring.
  /// Publishes the next entry that the engine had not, and returns it, or null.
  const CompletionEntry* publish_next();

  // These are for a work ring.
  /// Hands back the slot of a completed request and those before it, unless the engine did.
  void retire(Origin origin);
  /// Hands back the slot of an unsignalled request that the engine was retiring from a send ring.
  void finish_standing_in();
  /// Completes the ring's requests as `flushed`, as far as there is room.
  void flush_into(AbandonedRing& completions, ibv_wc flushed);

 private:
  std::uint32_t produced() const { return header().produced.load(std::memory_order_acquire); }
  std::uint32_t consumed() const { return header().consumed.load(std::memory_order_acquire); }
};

}  // namespace spindrift::abi
