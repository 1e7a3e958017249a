#include "transport/queue_pair.hpp"

#include <memory>

namespace spindrift::transport {
namespace {

void renew(auto& half, Context& context) {
  PacketSink& sink = half.sink();
  std::destroy_at(&half);
  std::construct_at(&half, context, sink);
}

}  // namespace

QueuePair::QueuePair(const Context& context, PacketSink& requests, PacketSink& responses)
    : context_(context), requester_(context_, requests), responder_(context_, responses) {
  reset();
}

void QueuePair::reset() {
  renew(requester_, context_);
  renew(responder_, context_);
  context_.has_heard_from_peer = false;
  context_.attributes = Attributes::initial(type());
}

ibv_qp_attr QueuePair::attributes() const {
  ibv_qp_attr attributes = context_.attributes.in_full();
  attributes.cur_qp_state = attributes.qp_state;
  attributes.sq_draining = state() == IBV_QPS_SQD && !requester_.is_drained() ? 1 : 0;
  return attributes;
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  const ibv_qp_state from = state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? change.qp_state : from;
  if (to == IBV_QPS_ERR) {
    fail({Failure::Cause::asked});
  } else if (to == IBV_QPS_RESET) {
    reset();
  } else {
    if (to != from) context_.attributes.en_sqd_async_notify = 0;
    context_.attributes.apply(change, mask);
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) responder().start();
    if (from == IBV_QPS_RTR) requester().start();
    if (from == IBV_QPS_SQE) requester().recover();
  }
  context_.queues.needs_attention();
}

void QueuePair::on_stretch(wire::Stretch& stretch, Instant now) {
  if (!std::exchange(context_.has_heard_from_peer, true) && state() == IBV_QPS_RTR) {
    context_.queues.raise(IBV_EVENT_COMM_EST);
  }
  context_.traffic.rx_packets += stretch.psns(mtu_log());
  if (stretch.info.is_response()) {
    requester().on_response(stretch, now);
  } else {
    responder().on_request(stretch);
  }
  context_.queues.needs_attention();
}

void QueuePair::on_datagram(const wire::Segment& segment, wire::ByteView ip_header,
                            const wire::Packet& frame) {
  ++context_.traffic.rx_packets;
  responder().on_datagram(segment, ip_header, frame);
  context_.queues.needs_attention();
}

void QueuePair::progress(Instant now) {
  responder().progress();
  requester().progress(now);
  if (state() == IBV_QPS_SQD && requester().is_drained() &&
      std::exchange(context_.attributes.en_sqd_async_notify, 0) != 0) {
    context_.queues.raise(IBV_EVENT_SQ_DRAINED);
  }
}

}  // namespace spindrift::transport
