#include "engine/session_slice.hpp"

#include "engine/open_queue_pair.hpp"

namespace spindrift::engine {

bool SessionSlice::answer_doorbell() {
  return doorbell_.collect([this](abi::Handle handle) {
    const OpenQueuePair* open = qps_.find(handle);
    // The application can ring any bit, also for another core's queue pair.
    if (open != nullptr && wire::core_of(open->get().number()) == core_.index) {
      open->get().needs_attention();
    }
  });
}

std::size_t SessionSlice::run_copies() {
  if (!has_copies()) return 0;
  has_run_copies_.store(true, std::memory_order_relaxed);
  // A window's old key may have let another core begin a copy, which a bind must outlast.
  const std::uint32_t bindings = memory_.keys().bindings();
  if (std::exchange(bindings_seen_, bindings) != bindings) core_.await_other_cores();
  return copies_.run();
}

}  // namespace spindrift::engine
