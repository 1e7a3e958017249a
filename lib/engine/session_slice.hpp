#pragma once

#include <atomic>

#include "abi/doorbell.hpp"
#include "base/handle_table.hpp"
#include "engine/core.hpp"
#include "memory/client_memory.hpp"

namespace spindrift::engine {

class OpenQueuePair;

/// One core's part of a session: its doorbell, and its copies to and from the application.
class SessionSlice : public ListHook<> {
 public:
  SessionSlice(Core& core, abi::Doorbell& doorbell, const HandleTable<OpenQueuePair>& qps,
               const memory::ClientMemory& memory)
      : core_(core), doorbell_(doorbell), qps_(qps), memory_(memory) {}

  /// From now on its core polls it.
  void activate() { core_.sessions.push_back(*this); }
  Core& core() const { return core_; }
  transport::CopyQueue& copies() { return copies_; }
  /// From any thread.
  bool has_run_copies() const { return has_run_copies_.load(std::memory_order_relaxed); }

  // For its core.
  abi::Doorbell& doorbell() { return doorbell_; }
  bool answer_doorbell();
  bool has_copies() const { return !copies_.is_idle(); }
  std::size_t run_copies();

 private:
  Core& core_;
  abi::Doorbell& doorbell_;
  const HandleTable<OpenQueuePair>& qps_;
  const memory::ClientMemory& memory_;
  transport::CopyQueue copies_;
  std::uint32_t bindings_seen_ = 0;
  std::atomic<bool> has_run_copies_ = false;
};

}  // namespace spindrift::engine
