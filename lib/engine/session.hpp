// One open verbs context: an application's objects on one device. Destroying it destroys them.
//
// handle() carries out a control request, or throws std::system_error having changed nothing.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/handle_table.hpp"
#include "engine/completion_queue.hpp"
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

  // session_memory.cpp
  queue::Created handle(const queue::CreateDomain& request);
  queue::Done handle(const queue::DestroyDomain& request);
  queue::Created handle(const queue::RegisterRegion& request);
  queue::Done handle(const queue::ReregisterRegion& request);
  queue::LocateRange::Reply handle(const queue::LocateRange& request) const;
  queue::Done handle(const queue::DeregisterRegion& request);
  queue::Created handle(const queue::CreateWindow& request);
  queue::Done handle(const queue::DestroyWindow& request);

  // session_queues.cpp
  queue::Created handle(const queue::CreateCompletionQueue& request);
  queue::Done handle(const queue::ResizeCompletionQueue& request);
  queue::Destroyed handle(const queue::DestroyCompletionQueue& request);
  queue::Created handle(const queue::OpenXrcDomain& request, std::optional<DomainFile> file = {});
  queue::Done handle(const queue::CloseXrcDomain& request);
  queue::CreateSharedQueue::Reply handle(const queue::CreateSharedQueue& request);
  queue::Done handle(const queue::ModifySharedQueue& request);
  ibv_srq_attr handle(const queue::QuerySharedQueue& request) const;
  queue::Destroyed handle(const queue::DestroySharedQueue& request);
  queue::CreateQueuePair::Reply handle(const queue::CreateQueuePair& request);
  queue::CreateQueuePair::Reply handle(const queue::OpenQueuePair& request);
  queue::Done handle(const queue::ModifyQueuePair& request);
  queue::Done handle(const queue::ChangeMembership& request);
  ibv_qp_attr handle(const queue::QueryQueuePair& request) const;
  queue::Destroyed handle(const queue::DestroyQueuePair& request);

  const Device& device() const { return device_; }
  const HandleTable<OpenQueuePair>& queue_pairs() const { return queue_pairs_; }
  const memory::ClientMemory& memory() const { return memory_; }
  queue::ReadUsage::Reply usage() const;

  // For the engine.
  bool run_copies();
  bool has_copies() const { return !copies_.is_idle(); }
  queue::Doorbell& doorbell() { return doorbell_; }
  bool answer_doorbell();

 private:
  std::byte* locate(const queue::Place& place, std::size_t size) const;
  void finish_copies();
  void quiesce();
  QueuePair::Parts parts_for(const queue::CreateQueuePair& request);
  queue::CreateQueuePair::Reply hold(std::shared_ptr<QueuePair> queue_pair, OpenXrcDomain* xrc,
                                     std::uint64_t cookie);
  Shared& domain(transport::DomainId id) const { return domains_.at(static_cast<Handle>(id)); }

  Engine& engine_;
  Device& device_;
  EventSink& events_;
  std::vector<std::span<std::byte>> arenas_;
  queue::Doorbell& doorbell_;
  memory::ClientMemory memory_;
  transport::CopyLine copies_;
  bool has_made_a_domain_ = false;
  bool has_run_copies_ = false;
  HandleTable<Shared> domains_{limits::protection_domains};
  HandleTable<CompletionQueue> completion_queues_{limits::completion_queues};
  HandleTable<OpenXrcDomain> xrc_domains_{limits::xrc_domains};
  HandleTable<SharedQueue> shared_queues_{limits::shared_receive_queues};
  HandleTable<OpenQueuePair> queue_pairs_{limits::queue_pairs};
};

}  // namespace spindrift::engine
