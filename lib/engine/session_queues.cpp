// Requests about completion queues, shared receive queues and queue pairs.
#include <cstring>

#include "engine/session.hpp"

namespace spindrift::engine {
namespace {

std::size_t shared_ring_size(std::uint32_t entries, std::uint32_t max_sge) {
  require(abi::is_within_limits(entries, max_sge), EINVAL);
  return abi::receive_ring_shape(entries, max_sge).bytes();
}

abi::Destroyed destroy_unused(auto& table, Handle handle, Quota::Claim& rings) {
  require(!table.at(handle).is_in_use(), EBUSY);
  const abi::Destroyed destroyed = table.at(handle).recall_events();
  rings.give_back(table.at(handle).ring_bytes());
  table.destroy(handle);
  return destroyed;
}

/// To read an enumeration that holds no value of its own is undefined, and programs leave what
/// they do not name uninitialised.
ibv_qp_attr with_sound_enumerations(const abi::ModifyQueuePair& request) {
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
  return slices_.size() * abi::completion_ring_shape(entries).bytes();
}

abi::Created Session::handle(const abi::CreateCompletionQueue& request) {
  const std::size_t size = completion_rings_size(request.entries);
  std::byte* ring = locate(request.ring, size);
  return {ring_quota_.pay_for(
      size, [&] { return completion_queues_.create(device_, events_, request, ring); })};
}

abi::Done Session::handle(const abi::ResizeCompletionQueue& request) {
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

abi::Destroyed Session::handle(const abi::DestroyCompletionQueue& request) {
  return destroy_unused(completion_queues_, request.handle, ring_quota_);
}

abi::Created Session::handle(const abi::OpenXrcd& request, std::optional<XrcdFile> file) {
  return {xrcds_.create(device_.xrcds().open(request, std::move(file)))};
}

abi::Done Session::handle(const abi::CloseXrcd& request) {
  require(!xrcds_.at(request.handle).is_in_use(), EBUSY);
  xrcds_.destroy(request.handle);
  return {};
}

abi::CreateSrq::Reply Session::handle(const abi::CreateSrq& request) {
  const bool is_xrc = request.xrcd != abi::no_handle;
  const std::size_t size = shared_ring_size(request.entries, request.max_sge);
  const Srq::Parts parts{
      .device = is_xrc ? *device_.slices().front() : device_.least_loaded(),
      .memory = memory_,
      .pd = pds_.at(request.pd),
      .events = events_,
      .ring = locate(request.ring, size),
      .xrc = is_xrc ? &xrcds_.at(request.xrcd) : nullptr,
      .completions = is_xrc ? &completion_queues_.at(request.completions) : nullptr};
  const Handle handle = ring_quota_.pay_for(size, [&] { return srqs_.create(parts, request); });
  return {handle, static_cast<std::uint32_t>(srqs_.at(handle).number())};
}

abi::Done Session::handle(const abi::ModifySrq& request) {
  Srq& shared = srqs_.at(request.handle);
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

ibv_srq_attr Session::handle(const abi::QuerySrq& request) const {
  return srqs_.at(request.handle).attributes();
}

abi::Destroyed Session::handle(const abi::DestroySrq& request) {
  quiesce();  // an XRC receiver may be storing into one of its receives
  return destroy_unused(srqs_, request.handle, ring_quota_);
}

QueuePair::Parts Session::parts_for(const abi::CreateQueuePair& request) {
  if (request.type == IBV_QPT_XRC_RECV) {
    // It may use any receive queue of its domain, so they are all on the first core.
    DeviceSlice& first = *device_.slices().front();
    return {
        .device = first, .copies = first.core().xrc_copies, .xrcd = xrcds_.at(request.xrcd).xrcd};
  }
  require(request.type == IBV_QPT_RC || request.type == IBV_QPT_UC || request.type == IBV_QPT_UD ||
              request.type == IBV_QPT_XRC_SEND ||
              (request.type == abi::srd_type && device_.config().spray),
          EOPNOTSUPP);
  require(abi::is_within_limits(request.capacity), EINVAL);
  const bool shares = request.type != IBV_QPT_XRC_SEND && request.srq != abi::no_handle;
  DeviceSlice& owner = shares ? srqs_.at(request.srq).device() : device_.least_loaded();
  SessionSlice& slice = slices_[owner.core().index];
  slice.activate();
  QueuePair::Parts parts{
      .device = owner,
      .copies = slice.copies(),
      .memory = &memory_,
      .pd = &pds_.at(request.pd),
      .send_completions = &completion_queues_.at(request.send_completions),
      .send_ring = locate(request.send_ring,
                          abi::send_ring_shape(request.capacity, request.qp_type()).bytes())};
  if (request.type == IBV_QPT_XRC_SEND) return parts;

  parts.receive_completions = &completion_queues_.at(request.receive_completions);
  if (request.srq == abi::no_handle) {
    parts.receive_ring =
        locate(request.receive_ring, abi::receive_ring_shape(request.capacity).bytes());
  } else {
    parts.srq = &srqs_.at(request.srq);
    require(parts.srq->completions() == nullptr, EINVAL);  // not an XRC one
  }
  return parts;
}

abi::CreateQueuePair::Reply Session::hold(std::shared_ptr<QueuePair> qp, OpenXrcd* xrc,
                                          std::uint64_t cookie) {
  const wire::Qpn number = qp->number();
  const Handle handle = qp_quota_.pay_for(1, [&] {
    return ring_quota_.pay_for(qp->ring_bytes(),
                               [&] { return qps_.create(std::move(qp), xrc, events_, cookie); });
  });
  return {handle, static_cast<std::uint32_t>(number), wire::core_of(number)};
}

abi::CreateQueuePair::Reply Session::handle(const abi::CreateQueuePair& request) {
  const QueuePair::Parts parts = parts_for(request);
  auto created = std::make_shared<QueuePair>(parts, request);
  if (parts.xrcd) parts.xrcd->receivers[created->number()] = created;
  return hold(std::move(created), parts.xrcd ? &xrcds_.at(request.xrcd) : nullptr, request.cookie);
}

abi::CreateQueuePair::Reply Session::handle(const abi::OpenQueuePair& request) {
  OpenXrcd& xrc = xrcds_.at(request.xrcd);
  const auto found = xrc.xrcd->receivers.find(wire::Qpn{request.number});
  if (found == xrc.xrcd->receivers.end()) fail(EINVAL, "not in the domain");
  return hold(found->second.lock(), &xrc, request.cookie);
}

abi::Done Session::handle(const abi::ModifyQueuePair& request) {
  QueuePair& qp = qps_.at(request.handle).get();
  quiesce();
  qp.modify(with_sound_enumerations(request), request.mask);
  quiesce();  // a flush is visible by the time that the call returns
  return {};
}

abi::Done Session::handle(const abi::ChangeMembership& request) {
  QueuePair& qp = qps_.at(request.qp).get();
  require(qp.type() == IBV_QPT_UD, EINVAL);
  device_.set_membership({request.group}, qp, request.is_member != 0);
  return {};
}

ibv_qp_attr Session::handle(const abi::QueryQueuePair& request) const {
  return qps_.at(request.handle).get().attributes();
}

abi::Destroyed Session::handle(const abi::DestroyQueuePair& request) {
  const OpenQueuePair& open = qps_.at(request.handle);
  require(!device_.groups().any_of(open.get()), EBUSY);
  quiesce();
  const abi::Destroyed destroyed = open.recall_events();
  qp_quota_.give_back(1);
  ring_quota_.give_back(open.get().ring_bytes());
  qps_.destroy(request.handle);
  quiesce();  // it may have given receives back to a shared queue
  return destroyed;
}

}  // namespace spindrift::engine
