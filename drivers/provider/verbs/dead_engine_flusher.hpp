// Winds up a context whose engine has gone: it takes the engine's ends of the rings, and flushes
// what is posted there. It has no thread, and works when the application polls or reads an event.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "abi/salvage.hpp"
#include "base/intrusive_list.hpp"

namespace spindrift::verbs {

class DeadEngineFlusher {
 public:
  struct CompletionQueue : ListHook<> {
    void set_rings(std::byte* memory, std::uint32_t entries, std::size_t cores);

    ibv_cq* exposed = nullptr;
    int channel = -1;
    std::vector<abi::AbandonedRing> rings;
    /// Also at first, since the engine may have taken the arming and not sent the event.
    std::atomic<bool> is_owed_event = true;
    std::uint32_t events_to_acknowledge = 0;
    std::ptrdiff_t users = 0;  // work queues
  };
  struct WorkQueue {
    abi::AbandonedRing ring;
    CompletionQueue* completions;
  };
  struct QueuePair : ListHook<> {
    std::uint32_t number = 0;
    std::uint32_t core = 0;
    std::optional<WorkQueue> sends;
    std::optional<WorkQueue> receives;
  };

  bool has_begun() const { return has_begun_.load(std::memory_order_relaxed); }
  /// Only once the engine has gone.
  void flush();
  /// Whether the event that says so is still to be given.
  bool take_fatal_event() { return !has_given_fatal_event_.exchange(true); }
  /// A queue of that channel's that has completions and is owed an event, or null.
  ibv_cq* take_completion_event(int channel);
  bool is_in_use(const CompletionQueue& queue);

  void add(CompletionQueue& queue);
  void add(QueuePair& qp);
  /// Of one that is no queue pair.
  void add_user(CompletionQueue& queue, int change);
  void remove(CompletionQueue& queue);
  void remove(QueuePair& qp);
  /// Keeps it off the rings, while they move.
  std::unique_lock<std::mutex> hold() { return std::unique_lock{mutex_}; }

 private:
  void begin();

  std::mutex mutex_;
  IntrusiveList<CompletionQueue> completion_queues_;
  IntrusiveList<QueuePair> qps_;
  std::atomic<bool> has_begun_ = false;
  std::atomic<bool> has_given_fatal_event_ = false;
};

}  // namespace spindrift::verbs
