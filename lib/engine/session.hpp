// One open verbs context: an application's objects on one device. Destroying it destroys them.
//
// It belongs to the control thread. handle() carries out a request, with messages to the cores that
// it concerns, or throws std::system_error having changed nothing.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "abi/requests.hpp"
#include "base/handle_table.hpp"
#include "engine/completion_queue.hpp"
#include "engine/host_session.hpp"
#include "engine/open_queue_pair.hpp"
#include "engine/session_slice.hpp"

namespace spindrift::engine {

class HostInterface;

class Session : NonMovable {
 public:
  /// The first arena starts with the doorbells. Arenas and `events` must outlive the session.
  Session(Device& device, std::unique_ptr<memory::AddressSpace> space, EventSink& events,
          std::span<std::byte> first_arena);
  /// This one is a host's, whose DoorbellQueue is at that I/O address. It has no arenas, and to it
  /// the device has one core.
  Session(HostInterface& host, std::uint64_t doorbell, EventSink& events);
  ~Session();

  void add_arena(std::span<std::byte> arena) { arenas_.push_back(arena); }

  abi::QueryPort::Reply handle(const abi::QueryPort& request) const;

  // These are in session_memory.cpp.
  abi::Created handle(const abi::AllocPd& request);
  abi::Done handle(const abi::DeallocPd& request);
  abi::Created handle(const abi::RegisterRegion& request);
  abi::Done handle(const abi::ReregisterRegion& request);
  abi::LocateRange::Reply handle(const abi::LocateRange& request) const;
  abi::Done handle(const abi::DeregisterRegion& request);
  abi::Created handle(const abi::CreateWindow& request);
  abi::Done handle(const abi::DestroyWindow& request);

  // These are in session_queues.cpp.
  abi::Created handle(const abi::CreateCompletionQueue& request);
  abi::Done handle(const abi::ResizeCompletionQueue& request);
  abi::Destroyed handle(const abi::DestroyCompletionQueue& request);
  abi::Created handle(const abi::OpenXrcd& request, std::optional<XrcdFile> file = {});
  abi::Done handle(const abi::CloseXrcd& request);
  abi::CreateSrq::Reply handle(const abi::CreateSrq& request);
  abi::Done handle(const abi::ModifySrq& request);
  ibv_srq_attr handle(const abi::QuerySrq& request) const;
  abi::Destroyed handle(const abi::DestroySrq& request);
  // These are in session_qps.cpp.
  abi::CreateQueuePair::Reply handle(const abi::CreateQueuePair& request);
  abi::CreateQueuePair::Reply handle(const abi::OpenQueuePair& request);
  abi::Done handle(const abi::ModifyQueuePair& request);
  abi::Done handle(const abi::ChangeMembership& request);
  ibv_qp_attr handle(const abi::QueryQueuePair& request) const;
  abi::Destroyed handle(const abi::DestroyQueuePair& request);

  const Device& device() const { return device_; }
  const memory::ClientMemory& memory() const { return memory_; }
  abi::ReadUsage::Reply usage() const;
  /// Once the session has been torn down, this needs no memory and no message.
  abi::Payload payload() const;
  std::vector<QueuePairStatus> list_qps() const;

  /// Waits for a grace period: afterwards no core uses what the session had unpublished before, and
  /// no copy is left that began before.
  void synchronize();
  /// Takes some of the session's objects away from the cores, and returns whether none is left
  /// there. No request may follow. The destructor does what remains.
  bool tear_down();

 private:
  /// Throws EBUSY, with the reason, if other objects depend on this one.
  static void require_unused(const UseCounted& object, const char* noun, const char* users);
  std::byte* locate(const abi::Place& place, std::size_t size) const;
  /// A ring's memory is in an arena, or else it is the shadow of a host's ring.
  struct WorkRingMemory {
    abi::RingKind kind{};
    std::byte* memory = nullptr;
    std::unique_ptr<WorkMirror> mirror{};
  };
  WorkRingMemory locate(const abi::Place& place, abi::RingShape shape, abi::RingKind kind) const;
  // These two run on the core, and do nothing for a local client. After the first, the second needs
  // no memory. It leaves in `ring` the mirror that had the handle.
  void reserve_mirror(const WorkRingMemory& ring, Handle handle);
  void exchange_mirror(WorkRingMemory& ring, Handle handle);
  void resize_on_host(CompletionQueue& cq, const abi::ResizeCompletionQueue& request);
  SessionSlice& slice_on(CoreIndex core) { return slices_[core - slices_.front().core().index]; }
  /// Returns where a new queue goes. Those of XRC are all on the session's first core.
  DeviceSlice& place_for_queue(bool is_xrc) const;
  memory::Region region_of(const abi::RegisterRegion& request);
  std::size_t completion_rings_size(std::uint32_t entries) const;
  ControlPlane& control() const { return device_.control(); }
  Random& random() const { return control().context().random; }
  /// Runs the step on the slice's core, at a moment when none of the session's copies is pending.
  void while_quiet(SessionSlice& slice, FunctionRef step);
  /// Recalls an object's unread events and has its core end it, with no event in between.
  abi::Destroyed retire(EventSource& events, SessionSlice& slice, FunctionRef end);
  /// Waits until the completions that a bind holds back have been published.
  void await_release(SessionSlice& slice, std::uint32_t releases);
  using QueuePairRings = std::array<WorkRingMemory, 2>;
  QueuePair::Parts parts_for(const abi::CreateQueuePair& request, QueuePairRings& rings);
  abi::CreateQueuePair::Reply add_qp(SessionSlice& slice, OpenXrcd* xrcd, std::uint64_t cookie,
                                     std::size_t ring_bytes, auto&& take_hold);
  /// Calls `visit` on each queue pair's core, with its rank among the handles.
  void for_each_qp(auto&& visit) const;
  void tear_down_qps();
  void tear_down_srqs();
  UseCounted& pd(transport::PdId id) const { return pds_.at(static_cast<Handle>(id)); }

  Device& device_;
  EventSink& events_;
  std::vector<std::span<std::byte>> arenas_;
  memory::ClientMemory memory_;
  SessionSlice::All slices_;
  std::unique_ptr<HostSession> on_host_;
  EventSource port_events_;
  bool has_made_a_pd_ = false;
  abi::Payload past_payload_;  // The queue pairs that carried this have been destroyed.
  struct {
    Handle next_qp = 0;
    Handle next_srq = 0;
  } teardown_;
  Quota::Claim qp_quota_{device_.quotas().qps};
  Quota::Claim region_quota_{device_.quotas().regions};
  Quota::Claim ring_quota_{device_.quotas().ring_bytes};
  HandleTable<UseCounted> pds_{limits::max_pd};
  HandleTable<CompletionQueue> completion_queues_{limits::max_cq};
  HandleTable<OpenXrcd> xrcds_{limits::max_xrcd};
  HandleTable<Srq> srqs_{limits::max_srq};
  HandleTable<OpenQueuePair> qps_{limits::max_qp};
};

}  // namespace spindrift::engine
