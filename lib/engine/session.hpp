// One open verbs context: an application's objects on one device. Destroying it destroys them.
//
// handle() carries out a control request, or throws std::system_error having changed nothing.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/handle_table.hpp"
#include "engine/completion_queue.hpp"
#include "engine/queue_pair.hpp"
#include "engine/session_slice.hpp"
#include "queue/requests.hpp"

namespace spindrift::engine {

class Session : Pinned {
 public:
  /// The first arena starts with the doorbells. Arenas and `events` must outlive the session.
  Session(Device& device, std::unique_ptr<memory::AddressSpace> space, EventSink& events,
          std::span<std::byte> first_arena);
  ~Session();

  void add_arena(std::span<std::byte> arena) { arenas_.push_back(arena); }

  queue::QueryPort::Reply handle(const queue::QueryPort& request) const;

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
  /// May be called while the cores run.
  queue::ReadUsage::Reply usage() const;

 private:
  std::byte* locate(const queue::Place& place, std::size_t size) const;
  memory::Region region_of(const queue::RegisterRegion& request);
  std::size_t completion_rings_size(std::uint32_t entries) const;
  Random& random() const { return slices_.front().core().random; }
  void finish_copies();
  void quiesce();
  QueuePair::Parts parts_for(const queue::CreateQueuePair& request);
  queue::CreateQueuePair::Reply hold(std::shared_ptr<QueuePair> queue_pair, OpenXrcDomain* xrc,
                                     std::uint64_t cookie);
  Shared& domain(transport::DomainId id) const { return domains_.at(static_cast<Handle>(id)); }

  Device& device_;
  EventSink& events_;
  std::vector<std::span<std::byte>> arenas_;
  memory::ClientMemory memory_;
  std::deque<SessionSlice> slices_;
  EventSource port_events_;
  bool has_made_a_domain_ = false;
  Quota::Claim queue_pair_quota_{device_.quotas().queue_pairs};
  Quota::Claim region_quota_{device_.quotas().regions};
  Quota::Claim ring_quota_{device_.quotas().ring_bytes};
  HandleTable<Shared> domains_{limits::protection_domains};
  HandleTable<CompletionQueue> completion_queues_{limits::completion_queues};
  HandleTable<OpenXrcDomain> xrc_domains_{limits::xrc_domains};
  HandleTable<SharedQueue> shared_queues_{limits::shared_receive_queues};
  HandleTable<OpenQueuePair> queue_pairs_{limits::queue_pairs};
};

}  // namespace spindrift::engine
