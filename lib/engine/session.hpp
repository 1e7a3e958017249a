// One open verbs context: an application's objects on one device. Destroying it destroys them.
//
// handle() carries out a control request, or throws std::system_error having changed nothing.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/completion_queue.hpp"
#include "engine/handle_table.hpp"
#include "engine/queue_pair.hpp"
#include "memory/client_memory.hpp"
#include "queue/doorbell.hpp"
#include "queue/requests.hpp"

namespace spindrift::engine {

class Engine;

class Session : public ListHook<> {
 public:
  /// The first arena starts with the doorbell. Arenas and `events` must outlive the session.
  Session(Engine& engine, Device& device, std::unique_ptr<memory::AddressSpace> space,
          EventSink& events, std::span<std::byte> first_arena);
  ~Session();

  void add_arena(std::span<std::byte> arena) { arenas_.push_back(arena); }
  queue::Created handle(const queue::CreateDomain& request);
  queue::Done handle(const queue::DestroyDomain& request);
  queue::Created handle(const queue::RegisterRegion& request);
  queue::Done handle(const queue::DeregisterRegion& request);
  queue::Created handle(const queue::CreateCompletionQueue& request);
  queue::Destroyed handle(const queue::DestroyCompletionQueue& request);
  queue::CreateQueuePair::Reply handle(const queue::CreateQueuePair& request);
  queue::Done handle(const queue::ModifyQueuePair& request);
  ibv_qp_attr handle(const queue::QueryQueuePair& request) const;
  queue::Destroyed handle(const queue::DestroyQueuePair& request);

  const Device& device() const { return device_; }
  const HandleTable<QueuePair>& queue_pairs() const { return queue_pairs_; }
  const memory::ClientMemory& memory() const { return memory_; }

  // For the engine.
  memory::ClientMemory& memory() { return memory_; }
  queue::Doorbell& doorbell() { return doorbell_; }
  bool answer_doorbell();

 private:
  std::byte* locate(const queue::Place& place, std::size_t size) const;
  void quiesce();

  Engine& engine_;
  Device& device_;
  EventSink& events_;
  std::vector<std::span<std::byte>> arenas_;
  queue::Doorbell& doorbell_;
  memory::ClientMemory memory_;
  transport::Services services_;
  HandleTable<Shared> domains_{limits::protection_domains};
  HandleTable<CompletionQueue> completion_queues_{limits::completion_queues};
  HandleTable<QueuePair> queue_pairs_{limits::queue_pairs};
};

}  // namespace spindrift::engine
