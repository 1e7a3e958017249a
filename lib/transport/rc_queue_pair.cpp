#include "transport/rc_queue_pair.hpp"

namespace spindrift::transport {

RcQueuePair::RcQueuePair(Services& services, Owner& owner, DomainId domain, Outlet& requests,
                         Outlet& responses)
    : context_{services, owner, domain},
      requests_(requests),
      responses_(responses),
      halves_(std::in_place, context_, requests, responses) {}

ibv_qp_attr RcQueuePair::attributes() const {
  ibv_qp_attr attributes = context_.attributes;
  attributes.cur_qp_state = attributes.qp_state;
  attributes.sq_draining = state() == IBV_QPS_SQD && !halves_->requester.is_drained() ? 1 : 0;
  return attributes;
}

void RcQueuePair::modify(const ibv_qp_attr& change, int mask) {
  const ibv_qp_state from = state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? change.qp_state : from;
  if (to == IBV_QPS_ERR) {
    fail();
  } else if (to == IBV_QPS_RESET) {
    halves_.emplace(context_, requests_, responses_);
    context_.attributes = {};
  } else {
    if (to != from) context_.attributes.en_sqd_async_notify = 0;
    apply_change(context_.attributes, change, mask);
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) responder().start();
    if (from == IBV_QPS_RTR) requester().start();
  }
  context_.owner.needs_attention();
}

void RcQueuePair::on_packet(const wire::Segment& segment, const wire::Packet& frame, Instant now) {
  if (!std::exchange(halves_->heard_from_peer, true) && state() == IBV_QPS_RTR) {
    context_.owner.raise(IBV_EVENT_COMM_EST);
  }
  if (segment.info().is_response()) {
    requester().on_response(segment, frame, now);
  } else {
    responder().on_request(segment, frame);
  }
  context_.owner.needs_attention();
}

void RcQueuePair::settle(Instant now) {
  responder().settle();
  requester().settle(now);
  if (state() == IBV_QPS_SQD && requester().is_drained() &&
      std::exchange(context_.attributes.en_sqd_async_notify, 0) != 0) {
    context_.owner.raise(IBV_EVENT_SQ_DRAINED);
  }
}

}  // namespace spindrift::transport
