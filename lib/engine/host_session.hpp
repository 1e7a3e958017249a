#pragma once

#include "engine/completion_poster.hpp"
#include "engine/ring_fetcher.hpp"
#include "memory/client_memory.hpp"

namespace spindrift::engine {

/// What the core keeps for a session of a host's, beside its slice.
struct HostSession : ListHook<> {
  HostSession(std::uint64_t doorbell, SessionSlice& slice, memory::ClientMemory& its_memory)
      : fetcher(doorbell, slice), memory(its_memory) {}

  /// Puts the mirror in that place, and gives back what was there. Either may be null.
  void exchange(abi::RingKind kind, Handle handle, std::unique_ptr<WorkMirror>& mirror) {
    if (mirror) mirror->attach(handle, poster.changed_work);
    fetcher.exchange(kind, handle, mirror);
  }

  bool is_served() const { return fetcher.has_rings() && !is_failing && !memory.is_gone(); }

  RingFetcher fetcher;
  CompletionPoster poster;
  memory::ClientMemory& memory;
  /// A ring of its own has turned out to be out of reach, so it is to end.
  bool is_failing = false;
};

}  // namespace spindrift::engine
