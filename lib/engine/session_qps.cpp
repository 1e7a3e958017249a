// Requests about queue pairs. Each goes as a message to the core that owns the queue pair.
#include <cstring>

#include "base/mistake.hpp"
#include "base/verbs_names.hpp"
#include "engine/session.hpp"

namespace spindrift::engine {
namespace {

/// To read an enumeration that holds no value of its own is undefined, and programs leave what
/// they do not name uninitialised.
ibv_qp_attr with_valid_enumerations(const abi::ModifyQueuePair& request) {
  ibv_qp_attr attributes = request.attributes;
  const auto check = [&](int bit, auto& field, std::uint32_t largest, const char* name,
                         const char* expected) {
    std::uint32_t value = 0;
    std::memcpy(&value, &field, sizeof value);
    if ((request.mask & bit) == 0) {
      std::memset(&field, 0, sizeof field);
    } else if (value > largest) {
      fail_because(EINVAL, name, " is ", value, "; expected ", expected);
    }
  };
  constexpr const char* states = "one of IBV_QPS_RESET to IBV_QPS_ERR";
  check(IBV_QP_STATE, attributes.qp_state, IBV_QPS_ERR, "qp_state", states);
  check(IBV_QP_CUR_STATE, attributes.cur_qp_state, IBV_QPS_ERR, "cur_qp_state", states);
  check(IBV_QP_PATH_MTU, attributes.path_mtu, IBV_MTU_4096, "path_mtu",
        "an ibv_mtu such as IBV_MTU_1024, and not a count of bytes");
  check(IBV_QP_PATH_MIG_STATE, attributes.path_mig_state, IBV_MIG_ARMED, "path_mig_state",
        "IBV_MIG_MIGRATED");
  return attributes;
}

std::size_t ring_bytes_of(const QueuePair::Parts& parts, const abi::CreateQueuePair& request) {
  if (parts.send_ring == nullptr) return 0;
  return abi::send_ring_shape(request.capacity, request.qp_type()).bytes() +
         (parts.receive_ring != nullptr ? abi::receive_ring_shape(request.capacity).bytes() : 0);
}

}  // namespace

QueuePair::Parts Session::parts_for(const abi::CreateQueuePair& request, QueuePairRings& rings) {
  rings = {{{abi::RingKind::sends}, {abi::RingKind::receives}}};
  if (request.type == IBV_QPT_XRC_RECV) {
    // An XRC receiver may use any receive queue of its domain, so they are all on the first core.
    return {.device = place_for_queue(true),
            .copies = slices_.front().xrc_copies(),
            .xrcd = xrcds_.at(request.xrcd).xrcd};
  }
  require(request.type == IBV_QPT_RC || request.type == IBV_QPT_UC || request.type == IBV_QPT_UD ||
              request.type == IBV_QPT_XRC_SEND ||
              (request.type == abi::srd_type && device_.config().spray),
          EOPNOTSUPP);
  require(abi::is_within_limits(request.capacity), EINVAL);
  const bool shares = request.type != IBV_QPT_XRC_SEND && request.srq != abi::no_handle;
  DeviceSlice& owner = shares ? srqs_.at(request.srq).device() : place_for_queue(false);
  SessionSlice& slice = slice_on(owner.core().index);
  auto& [sends, receives] = rings;
  sends = locate(request.send_ring, abi::send_ring_shape(request.capacity, request.qp_type()),
                 sends.kind);
  QueuePair::Parts parts{.device = owner,
                         .copies = slice.copies(),
                         .memory = &memory_,
                         .pd = &pds_.at(request.pd),
                         .send_completions = &completion_queues_.at(request.send_completions),
                         .send_ring = sends.memory,
                         .has_shadows = on_host_ != nullptr};
  if (request.type == IBV_QPT_XRC_SEND) return parts;

  parts.receive_completions = &completion_queues_.at(request.receive_completions);
  if (request.srq == abi::no_handle) {
    receives =
        locate(request.receive_ring, abi::receive_ring_shape(request.capacity), receives.kind);
    parts.receive_ring = receives.memory;
  } else {
    parts.srq = &srqs_.at(request.srq);
    if (parts.srq->completions() != nullptr)
      fail_because(EINVAL, "the shared receive queue is of XRC; expected one of IBV_SRQT_BASIC");
  }
  return parts;
}

abi::CreateQueuePair::Reply Session::add_qp(SessionSlice& slice, OpenXrcd* xrcd,
                                            std::uint64_t cookie, std::size_t ring_bytes,
                                            auto&& take_hold) {
  const auto create = [&] {
    const Handle handle = qps_.create(xrcd, events_, cookie);
    OpenQueuePair& open = qps_.at(handle);
    try {
      control().call(slice.core().index, [&] {
        slice.activate();
        slice.reserve(handle);
        take_hold(open, handle);
        slice.attach(handle, &open.get());
      });
    } catch (...) {
      qps_.destroy(handle);
      throw;
    }
    return handle;
  };
  const Handle handle =
      qp_quota_.pay_for(1, [&] { return ring_quota_.pay_for(ring_bytes, create); });
  const wire::Qpn number = qps_.at(handle).get().number();
  return {handle, static_cast<std::uint32_t>(number), on_host_ ? 0U : wire::core_of(number)};
}

abi::CreateQueuePair::Reply Session::handle(const abi::CreateQueuePair& request) {
  QueuePairRings rings;
  const QueuePair::Parts parts = parts_for(request, rings);
  parts.device.make_room_for_qp();
  OpenQueuePair::Storage storage = OpenQueuePair::allocate();
  const auto create = [&](OpenQueuePair& open, Handle handle) {
    for (const WorkRingMemory& ring : rings) reserve_mirror(ring, handle);
    open.create(storage, parts, request);
    try {
      if (parts.xrcd) parts.xrcd->receivers[open.get().number()] = &open.get();
    } catch (...) {
      storage = open.close(past_payload_);
      throw;
    }
    for (WorkRingMemory& ring : rings) exchange_mirror(ring, handle);
  };
  return add_qp(slice_on(parts.device.core().index),
                parts.xrcd ? &xrcds_.at(request.xrcd) : nullptr, request.cookie,
                ring_bytes_of(parts, request), create);
}

abi::CreateQueuePair::Reply Session::handle(const abi::OpenQueuePair& request) {
  OpenXrcd& xrcd = xrcds_.at(request.xrcd);
  const auto found = xrcd.xrcd->receivers.find(wire::Qpn{request.number});
  if (found == xrcd.xrcd->receivers.end()) {
    fail_because(EINVAL, "the XRC domain has no queue pair ", in_hex(request.number),
                 "; expected the number of an XRC_RECV in it");
  }
  return add_qp(slices_.front(), &xrcd, request.cookie, 0,
                [&](OpenQueuePair& open, Handle /*handle*/) { open.hold(*found->second); });
}

abi::Done Session::handle(const abi::ModifyQueuePair& request) {
  const OpenQueuePair& open = qps_.at(request.handle);
  const ibv_qp_attr attributes = with_valid_enumerations(request);
  while_quiet(slice_on(open.core()), [&] { open.get().modify(attributes, request.mask); });
  return {};
}

abi::Done Session::handle(const abi::ChangeMembership& request) {
  const QueuePair& qp = qps_.at(request.qp).get();
  if (qp.type() != IBV_QPT_UD)
    fail_because(EINVAL, "the queue pair is ", name_of_type(qp.type()), "; only UD has multicast");
  device_.set_membership({request.group}, qp.number(), request.is_member != 0);
  return {};
}

ibv_qp_attr Session::handle(const abi::QueryQueuePair& request) const {
  const OpenQueuePair& open = qps_.at(request.handle);
  return control().call(open.core(), [&] { return open.get().attributes(); });
}

abi::Destroyed Session::handle(const abi::DestroyQueuePair& request) {
  OpenQueuePair& open = qps_.at(request.handle);
  if (const auto group = device_.any_group_of(open.get().number())) {
    fail_because(EBUSY, "the queue pair is still in the multicast group ", group->to_string(),
                 "; call ibv_detach_mcast or rdma_leave_multicast first");
  }
  SessionSlice& slice = slice_on(open.core());
  const std::size_t ring_bytes = open.get().ring_bytes();
  OpenQueuePair::Storage storage;
  QueuePairRings rings{{{abi::RingKind::sends}, {abi::RingKind::receives}}};
  const abi::Destroyed destroyed = retire(open.events(), slice, [&] {
    slice.attach(request.handle, nullptr);
    storage = open.close(past_payload_);
    for (WorkRingMemory& ring : rings) exchange_mirror(ring, request.handle);
  });
  qp_quota_.give_back(1);
  ring_quota_.give_back(ring_bytes);
  qps_.destroy(request.handle);
  return destroyed;
}

}  // namespace spindrift::engine
