// Requests about completion queues, shared receive queues and queue pairs.
#include <cstring>

#include "engine/session.hpp"
#include "queue/client_queues.hpp"

namespace spindrift::engine {
namespace {

std::size_t shared_ring_size(std::uint32_t entries, std::uint32_t ranges) {
  require(queue::is_within_limits(entries, ranges), EINVAL);
  return queue::receive_ring_shape(entries, ranges).bytes();
}

queue::Destroyed destroy_unused(auto& table, Handle handle, Quota::Claim& rings) {
  require(!table.at(handle).is_in_use(), EBUSY);
  const queue::Destroyed destroyed = table.at(handle).recall_events();
  rings.give_back(table.at(handle).ring_bytes());
  table.destroy(handle);
  return destroyed;
}

/// To read an enumeration that holds no value of its own is undefined, and programs leave what
/// they do not name uninitialised.
ibv_qp_attr with_sound_enumerations(const queue::ModifyQueuePair& request) {
  ibv_qp_attr attributes = request.attributes;
  const auto check = [&](int name, auto& field, std::uint32_t largest) {
    std::uint32_t value = 0;
    std::memcpy(&value, &field, sizeof value);
    if ((request.mask & name) != 0) return require(value <= largest, EINVAL);
    std::memset(&field, 0, sizeof field);
  };
  check(IBV_QP_STATE, attributes.qp_state, IBV_QPS_ERR);
  check(IBV_QP_CUR_STATE, attributes.cur_qp_state, IBV_QPS_ERR);
  check(IBV_QP_PATH_MTU, attributes.path_mtu, IBV_MTU_4096);
  check(IBV_QP_PATH_MIG_STATE, attributes.path_mig_state, IBV_MIG_ARMED);
  return attributes;
}

}  // namespace

std::size_t Session::completion_rings_size(std::uint32_t entries) const {
  require(entries > 0 && entries <= limits::completion_queue_depth, EINVAL);
  return slices_.size() * queue::completion_ring_shape(entries).bytes();
}

queue::Created Session::handle(const queue::CreateCompletionQueue& request) {
  const std::size_t size = completion_rings_size(request.entries);
  std::byte* ring = locate(request.ring, size);
  return {ring_quota_.pay_for(
      size, [&] { return completion_queues_.create(device_, events_, request, ring); })};
}

queue::Done Session::handle(const queue::ResizeCompletionQueue& request) {
  CompletionQueue& completions = completion_queues_.at(request.handle);
  const std::size_t size = completion_rings_size(request.entries);
  std::byte* ring = locate(request.ring, size);
  // An adapter would have begun on what was posted before this call, and programs count on it.
  for (const SessionSlice& slice : slices_) slice.core().poll();
  quiesce();
  ring_quota_.exchange(completions.ring_bytes(), size,
                       [&] { require(completions.move_to(ring, request.entries), EINVAL); });
  return {};
}

queue::Destroyed Session::handle(const queue::DestroyCompletionQueue& request) {
  return destroy_unused(completion_queues_, request.handle, ring_quota_);
}

queue::Created Session::handle(const queue::OpenXrcDomain& request,
                               std::optional<DomainFile> file) {
  return {xrc_domains_.create(device_.xrc_domains().open(request, std::move(file)))};
}

queue::Done Session::handle(const queue::CloseXrcDomain& request) {
  require(!xrc_domains_.at(request.handle).is_in_use(), EBUSY);
  xrc_domains_.destroy(request.handle);
  return {};
}

queue::CreateSharedQueue::Reply Session::handle(const queue::CreateSharedQueue& request) {
  const bool is_xrc = request.xrc_domain != queue::no_handle;
  const std::size_t size = shared_ring_size(request.entries, request.ranges);
  const SharedQueue::Parts parts{
      .device = is_xrc ? *device_.slices().front() : device_.least_loaded(),
      .memory = memory_,
      .domain = domains_.at(request.domain),
      .events = events_,
      .ring = locate(request.ring, size),
      .xrc = is_xrc ? &xrc_domains_.at(request.xrc_domain) : nullptr,
      .completions = is_xrc ? &completion_queues_.at(request.completions) : nullptr};
  const Handle handle =
      ring_quota_.pay_for(size, [&] { return shared_queues_.create(parts, request); });
  return {handle, static_cast<std::uint32_t>(shared_queues_.at(handle).number())};
}

queue::Done Session::handle(const queue::ModifySharedQueue& request) {
  SharedQueue& shared = shared_queues_.at(request.handle);
  require((request.mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0, EINVAL);
  if ((request.mask & IBV_SRQ_MAX_WR) == 0) {
    shared.modify(request, nullptr);
    return {};
  }
  const std::size_t size = shared_ring_size(request.entries, shared.attributes().max_sge);
  ring_quota_.exchange(shared.ring_bytes(), size,
                       [&] { shared.modify(request, locate(request.ring, size)); });
  return {};
}

ibv_srq_attr Session::handle(const queue::QuerySharedQueue& request) const {
  return shared_queues_.at(request.handle).attributes();
}

queue::Destroyed Session::handle(const queue::DestroySharedQueue& request) {
  quiesce();  // an XRC receiver may be storing into one of its receives
  return destroy_unused(shared_queues_, request.handle, ring_quota_);
}

QueuePair::Parts Session::parts_for(const queue::CreateQueuePair& request) {
  if (request.type == IBV_QPT_XRC_RECV) {
    // It may use any receive queue of its domain, so they are all on the first core.
    DeviceSlice& first = *device_.slices().front();
    return {.device = first,
            .copies = first.core().xrc_copies,
            .xrc_domain = xrc_domains_.at(request.xrc_domain).domain};
  }
  require(request.type == IBV_QPT_RC || request.type == IBV_QPT_UC || request.type == IBV_QPT_UD ||
              request.type == IBV_QPT_XRC_SEND ||
              (request.type == queue::srd_type && device_.config().spray),
          EOPNOTSUPP);
  require(queue::is_within_limits(request.capacity), EINVAL);
  const bool shares = request.type != IBV_QPT_XRC_SEND && request.shared_queue != queue::no_handle;
  DeviceSlice& owner =
      shares ? shared_queues_.at(request.shared_queue).device() : device_.least_loaded();
  SessionSlice& slice = slices_[owner.core().index];
  slice.activate();
  QueuePair::Parts parts{
      .device = owner,
      .copies = slice.copies(),
      .memory = &memory_,
      .domain = &domains_.at(request.domain),
      .send_completions = &completion_queues_.at(request.send_completions),
      .send_ring =
          locate(request.send_ring,
                 queue::send_ring_shape(request.capacity, request.queue_pair_type()).bytes())};
  if (request.type == IBV_QPT_XRC_SEND) return parts;

  parts.receive_completions = &completion_queues_.at(request.receive_completions);
  if (request.shared_queue == queue::no_handle) {
    parts.receive_ring =
        locate(request.receive_ring, queue::receive_ring_shape(request.capacity).bytes());
  } else {
    parts.shared_queue = &shared_queues_.at(request.shared_queue);
    require(parts.shared_queue->completions() == nullptr, EINVAL);  // not an XRC one
  }
  return parts;
}

queue::CreateQueuePair::Reply Session::hold(std::shared_ptr<QueuePair> queue_pair,
                                            OpenXrcDomain* xrc, std::uint64_t cookie) {
  const wire::Qpn number = queue_pair->number();
  const Handle handle = queue_pair_quota_.pay_for(1, [&] {
    return ring_quota_.pay_for(queue_pair->ring_bytes(), [&] {
      return queue_pairs_.create(std::move(queue_pair), xrc, events_, cookie);
    });
  });
  return {handle, static_cast<std::uint32_t>(number), wire::core_of(number)};
}

queue::CreateQueuePair::Reply Session::handle(const queue::CreateQueuePair& request) {
  const QueuePair::Parts parts = parts_for(request);
  auto created = std::make_shared<QueuePair>(parts, request);
  if (parts.xrc_domain) parts.xrc_domain->receivers[created->number()] = created;
  return hold(std::move(created), parts.xrc_domain ? &xrc_domains_.at(request.xrc_domain) : nullptr,
              request.cookie);
}

queue::CreateQueuePair::Reply Session::handle(const queue::OpenQueuePair& request) {
  OpenXrcDomain& xrc = xrc_domains_.at(request.xrc_domain);
  const auto found = xrc.domain->receivers.find(wire::Qpn{request.number});
  if (found == xrc.domain->receivers.end()) fail(EINVAL, "not in the domain");
  return hold(found->second.lock(), &xrc, request.cookie);
}

queue::Done Session::handle(const queue::ModifyQueuePair& request) {
  QueuePair& queue_pair = queue_pairs_.at(request.handle).get();
  quiesce();
  queue_pair.modify(with_sound_enumerations(request), request.mask);
  quiesce();  // a flush is visible by the time that the call returns
  return {};
}

queue::Done Session::handle(const queue::ChangeMembership& request) {
  queue_pairs_.at(request.queue_pair).get().set_membership({request.group}, request.is_member != 0);
  return {};
}

ibv_qp_attr Session::handle(const queue::QueryQueuePair& request) const {
  return queue_pairs_.at(request.handle).get().attributes();
}

queue::Destroyed Session::handle(const queue::DestroyQueuePair& request) {
  const OpenQueuePair& open = queue_pairs_.at(request.handle);
  require(!open.get().is_in_a_group(), EBUSY);
  quiesce();
  const queue::Destroyed destroyed = open.recall_events();
  queue_pair_quota_.give_back(1);
  ring_quota_.give_back(open.get().ring_bytes());
  queue_pairs_.destroy(request.handle);
  quiesce();  // it may have given receives back to a shared queue
  return destroyed;
}

}  // namespace spindrift::engine
