#include "provider/verbs/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "base/mistake.hpp"
#include "client/explanation.hpp"
#include "provider/verbs/completion_queue.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/named_attributes.hpp"
#include "provider/verbs/operations.hpp"
#include "provider/verbs/spindrift_dv.h"
#include "provider/verbs/srq.hpp"
#include "provider/verbs/ucx_flush.hpp"

namespace spindrift::verbs {
namespace {

bool needs_locks(ibv_pd* pd) { return pd == nullptr || !Domain::of(pd).is_single_threaded(); }

abi::Handle handle_of(const auto* object) {
  return object != nullptr ? object->handle : abi::no_handle;
}

std::uint32_t create_flags_of(const ibv_qp_init_attr_ex& wanted) {
  return (wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? wanted.create_flags : 0;
}

/// IBV_QPT_DRIVER means something else to each vendor, so SRD must also be asked for by its flag.
bool has_fitting_flags(const ibv_qp_init_attr_ex& wanted) {
  const std::uint32_t flags = create_flags_of(wanted);
  if (wanted.qp_type != abi::srd_type) return flags == 0;
  return (flags & ~SPINDRIFT_DV_SRD_WITH_GRH) == SPINDRIFT_DV_QP_CREATE_SRD;
}

/// Of the other fields that may be there, only those that ask for nothing are accepted.
void check_extensions(const ibv_context& context, const ibv_qp_init_attr_ex& wanted) {
  const auto asks = [&](std::uint32_t field, auto ibv_qp_init_attr_ex::*value) {
    return (wanted.comp_mask & field) != 0 ? wanted.*value : 0;
  };
  constexpr std::uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                                  IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_MAX_TSO_HEADER |
                                  IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  std::uint64_t offered = abi::operations_of(wanted.qp_type);
  if (!has_batch_atomic_write(context)) offered &= ~std::uint64_t{IBV_QP_EX_WITH_ATOMIC_WRITE};
  require((offered != 0 || wanted.qp_type == IBV_QPT_XRC_RECV) &&
              (wanted.comp_mask & ~known) == 0 && has_fitting_flags(wanted) &&
              asks(IBV_QP_INIT_ATTR_MAX_TSO_HEADER, &ibv_qp_init_attr_ex::max_tso_header) == 0 &&
              (asks(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, &ibv_qp_init_attr_ex::send_ops_flags) &
               ~offered) == 0,
          EOPNOTSUPP);
}

/// Checks what the type of queue pair has, clears the rest, and gives the real capacities.
ibv_qp_init_attr_ex normalised(ibv_context* context, const ibv_qp_init_attr_ex& given) {
  ibv_qp_init_attr_ex wanted{};
  wanted.qp_context = given.qp_context;
  wanted.qp_type = given.qp_type;
  if (given.qp_type == IBV_QPT_XRC_RECV) {
    if ((given.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0)
      fail_because(EINVAL, "XRC_RECV needs an XRC domain; put IBV_QP_INIT_ATTR_XRCD in comp_mask");
    Xrcd::within(context, given.xrcd);
    wanted.xrcd = given.xrcd;
    return wanted;
  }
  if ((given.comp_mask & IBV_QP_INIT_ATTR_PD) == 0)
    fail_because(EINVAL, "it needs a protection domain; put IBV_QP_INIT_ATTR_PD in comp_mask");
  Domain::within(context, given.pd);
  require_completion_queue(context, given.send_cq);
  wanted.pd = given.pd;
  wanted.create_flags = create_flags_of(given);
  wanted.send_cq = given.send_cq;
  wanted.sq_sig_all = given.sq_sig_all;
  ibv_qp_cap& capacity = wanted.cap = given.cap;
  if (given.qp_type != IBV_QPT_XRC_SEND) {
    require_completion_queue(context, given.recv_cq);
    if (given.srq != nullptr) require_srq(context, given.srq);
    wanted.recv_cq = given.recv_cq;
    wanted.srq = given.srq;
  }
  const bool receives = wanted.recv_cq != nullptr && wanted.srq == nullptr;
  if (!receives) capacity.max_recv_wr = capacity.max_recv_sge = 0;
  require(abi::is_within_limits(capacity), EINVAL);
  capacity.max_send_wr = std::bit_ceil(capacity.max_send_wr);
  capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
  // Inline data may use the list's room. Adapters allow that too, and some programs never ask.
  capacity.max_inline_data =
      std::max<std::uint32_t>(capacity.max_inline_data, capacity.max_send_sge * sizeof(ibv_sge));
  if (receives) {
    capacity.max_recv_wr = std::bit_ceil(capacity.max_recv_wr);
    capacity.max_recv_sge = std::max(capacity.max_recv_sge, 1U);
  }
  return wanted;
}

[[gnu::cold]] int refuse_without_sends() {
  client::explain("posting a send: XRC_RECV has no send queue; post to the peer's XRC_SEND");
  return EINVAL;
}

[[gnu::cold]] int refuse_without_receives(const ibv_qp_init_attr& made) {
  client::explain("posting a receive: ",
                  made.srq != nullptr ? "the queue pair has a shared receive queue"
                                      : "XRC has no receive queue",
                  "; use ibv_post_srq_recv");
  return EINVAL;
}

int change_membership(ibv_qp* qp, const ibv_gid& group, bool is_member) {
  return errno_of(is_member ? "ibv_attach_mcast" : "ibv_detach_mcast", [&] {
    const abi::ChangeMembership request{std::to_array(group.raw), qp->handle, is_member ? 1U : 0U};
    Context& context = QueuePair::named(qp).context();
    is_member ? context.call(request) : context.call_to_end(request);
  });
}

}  // namespace

QueuePair::QueuePair(ibv_context* context, const ibv_qp_init_attr_ex& wanted)
    : Object(context),
      created_with_{wanted.qp_context, wanted.send_cq, wanted.recv_cq,   wanted.srq,
                    wanted.cap,        wanted.qp_type, wanted.sq_sig_all},
      domain_(wanted.pd != nullptr ? Domain::of(wanted.pd).hold() : nullptr),
      send_mutex_(needs_locks(wanted.pd)),
      qp_(context_.arenas(), wanted.qp_type, wanted.cap, &receive_credits_),
      receive_mutex_(needs_locks(wanted.pd)) {
  const abi::CreateQueuePair request{
      .cookie = reinterpret_cast<std::uintptr_t>(&exposed()),
      .pd = handle_of(wanted.pd),
      .send_completions = handle_of(wanted.send_cq),
      .receive_completions = handle_of(wanted.recv_cq),
      .signal_all = wanted.sq_sig_all != 0 ? 1U : 0U,
      .srq = handle_of(wanted.srq),
      .xrcd = wanted.xrcd != nullptr ? Xrcd::of(wanted.xrcd).handle : abi::no_handle,
      .wants_grh = (wanted.create_flags & SPINDRIFT_DV_SRD_WITH_GRH) != 0 ? 1U : 0U};
  if (qp_.sends()) {
    recovery_.sends = {{qp_.send_ring(), abi::send_ring_shape(wanted.cap, wanted.qp_type)},
                       &recovery_of(wanted.send_cq)};
  }
  if (qp_.receives()) {
    recovery_.receives = {{qp_.receive_ring(), abi::receive_ring_shape(wanted.cap)},
                          &recovery_of(wanted.recv_cq)};
  }
  qp_.create(context_, request);
  fill_in(context, wanted.pd);
  hold_slots();
}

void QueuePair::hold_slots() {
  const ibv_qp_init_attr& made = created_with_;
  if (made.send_cq == nullptr) return;
  if (qp_.sends()) qp_.sends()->hold_slots(send_credits_, made.sq_sig_all != 0);
  if (made.srq != nullptr) shared_credits_ = credits_of(made.srq);
  in_send_cq_.key = in_receive_cq_.key = recovery_.number;
  in_send_cq_.sends = &send_credits_;
  in_send_cq_.sends_are_in_order = made.qp_type != abi::srd_type;
  in_send_cq_.receives = in_receive_cq_.receives =
      shared_credits_ ? shared_credits_.get() : &receive_credits_;
  add_credits(made.send_cq, in_send_cq_);
  if (made.recv_cq != nullptr && made.recv_cq != made.send_cq)
    add_credits(made.recv_cq, in_receive_cq_);
}

void QueuePair::on_reset() {
  remove_completions(exposed().qp_base);
  const std::lock_guard sending{send_mutex_};
  const std::lock_guard receiving{receive_mutex_};
  send_credits_.return_all();
  receive_credits_.return_all();
}

QueuePair::QueuePair(ibv_context* context, const ibv_qp_open_attr& wanted)
    : Object(context),
      send_mutex_(false),
      qp_(context_.arenas(), wanted.qp_type, {}),
      receive_mutex_(false) {
  created_with_.qp_type = wanted.qp_type;
  if ((wanted.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0)
    created_with_.qp_context = wanted.qp_context;
  qp_.open(context_, {reinterpret_cast<std::uintptr_t>(&exposed()), Xrcd::of(wanted.xrcd).handle,
                      wanted.qp_num});
  fill_in(context, nullptr);
}

void QueuePair::fill_in(ibv_context* context, ibv_pd* pd) {
  const abi::CreateQueuePair::Reply& created = qp_.created();
  recovery_.number = created.number;
  recovery_.core = created.core;
  context_.flusher().add(recovery_);
  exposed().qp_base = {.context = context,
                       .qp_context = created_with_.qp_context,
                       .pd = pd,
                       .send_cq = created_with_.send_cq,
                       .recv_cq = created_with_.recv_cq,
                       .srq = created_with_.srq,
                       .handle = created.handle,
                       .qp_num = created.number,
                       .state = IBV_QPS_RESET,
                       .qp_type = created_with_.qp_type,
                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .cond = PTHREAD_COND_INITIALIZER,
                       .events_completed = 0};
}

int QueuePair::finish(client::Posted posted) {
  if (posted.needs_doorbell) context_.on_doorbell(qp_.ring_doorbell());
  if (posted.backlog > 0) context_.waiting().note_backlog(posted.backlog);
  if (posted.error != 0) errno = posted.error;
  return posted.error;
}

int QueuePair::post(ibv_send_wr* list, ibv_send_wr** refused) {
  auto& sends = qp_.sends();
  if (!sends) return refuse_all(list, refused, refuse_without_sends());
  if (context_.is_inherited()) return refuse_all(list, refused, refuse_to_child("ibv_post_send"));
  std::unique_lock lock{send_mutex_};
  const client::Posted posted = sends->post(list, refused);
  lock.unlock();
  return finish(posted);
}

int QueuePair::post(ibv_recv_wr* list, ibv_recv_wr** refused) {
  auto& receives = qp_.receives();
  if (!receives) return refuse_all(list, refused, refuse_without_receives(created_with_));
  if (context_.is_inherited()) return refuse_all(list, refused, refuse_to_child("ibv_post_recv"));
  std::unique_lock lock{receive_mutex_};
  const client::Posted posted = receives->post(list, refused);
  lock.unlock();
  qp_.announce_receives(posted);
  return finish(posted);
}

client::SendQueue& QueuePair::start_batch() {
  if (context_.is_inherited()) {
    batch().refuse(refuse_to_child("ibv_wr_start"));
  } else {
    send_mutex_.lock();
  }
  return batch();
}

int QueuePair::complete_batch() {
  const client::Posted posted = batch().complete();
  if (!context_.is_inherited()) send_mutex_.unlock();
  return finish(posted);
}

void QueuePair::abort_batch() {
  batch().abort();
  if (!context_.is_inherited()) send_mutex_.unlock();
}

void QueuePair::close() {
  ibv_qp& qp = exposed().qp_base;
  const abi::Destroyed read = context_.call_to_end(abi::DestroyQueuePair{qp.handle});
  context_.flusher().remove(recovery_);
  context_.discard_events();
  remove_completions(qp);
  if (created_with_.send_cq != nullptr) remove_credits(created_with_.send_cq, in_send_cq_);
  if (created_with_.recv_cq != nullptr) remove_credits(created_with_.recv_cq, in_receive_cq_);
  await_acknowledgements(qp, [&] { return qp.events_completed >= read.async_events; });
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ibv_qp_init_attr_ex extended{};
  std::memcpy(&extended, wanted, offsetof(ibv_qp_init_attr_ex, comp_mask));
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = pd;
  ibv_qp* qp = create_qp_ex(pd->context, &extended);
  wanted->cap = extended.cap;
  return qp;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  return pointer_from("ibv_create_qp", [&] {
    check_extensions(*context, *wanted);
    ibv_qp_ex* qp = QueuePair::create(context, normalised(context, *wanted));
    wanted->cap = QueuePair::of(qp).created_with().cap;
    // An XRC receiver has no domain, but librdmacm gives one and reads it back.
    if ((wanted->comp_mask & IBV_QP_INIT_ATTR_PD) != 0) qp->qp_base.pd = wanted->pd;
    if ((wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 && wanted->cap.max_send_wr > 0) {
      add_batch_functions(*qp);
      mark_as_extended(*qp);
    }
    return &qp->qp_base;
  });
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* wanted) {
  return pointer_from("ibv_open_qp", [&] {
    constexpr std::uint32_t needed =
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if ((wanted->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != needed) {
      fail_because(EINVAL, "comp_mask is ", in_hex(wanted->comp_mask),
                   "; expected IBV_QP_OPEN_ATTR_NUM, _XRCD and _TYPE");
    }
    if (wanted->qp_type != IBV_QPT_XRC_RECV)
      fail_because(EINVAL, "qp_type is ", int{wanted->qp_type}, "; expected IBV_QPT_XRC_RECV");
    Xrcd::within(context, wanted->xrcd);
    return &QueuePair::create(context, *wanted)->qp_base;
  });
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) {
  return errno_of("ibv_modify_qp", [&] {
    abi::ModifyQueuePair request{qp->handle, mask};
    copy_named(request.attributes, *change, mask);
    Context& context = QueuePair::named(qp).context();
    const bool is_to_fail = (mask & IBV_QP_STATE) != 0 && change->qp_state == IBV_QPS_ERR;
    is_to_fail ? context.call_to_end(request) : context.call(request);
    if ((mask & IBV_QP_STATE) != 0 && change->qp_state == IBV_QPS_RESET)
      QueuePair::of(qp).on_reset();
  });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* created_with) {
  return errno_of("ibv_query_qp", [&] {
    *attributes = QueuePair::named(qp).context().call(abi::QueryQueuePair{qp->handle});
    *created_with = QueuePair::of(qp).created_with();
    attributes->cap = created_with->cap;
  });
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
  if (is_ucx_flush(list, __builtin_return_address(0))) return post_ucx_flush(qp, *list, refused);
  return QueuePair::of(qp).post(list, refused);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused) {
  return QueuePair::of(qp).post(list, refused);
}

int attach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
  return change_membership(qp, *group, true);
}

int detach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
  return change_membership(qp, *group, false);
}

int destroy_qp(ibv_qp* qp) { return QueuePair::destroy("ibv_destroy_qp", qp); }

}  // namespace spindrift::verbs
