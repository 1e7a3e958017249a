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

ibv_qp_attr QueuePair::attributes() const {
  ibv_qp_attr attributes = context().attributes.in_full();
  attributes.sq_draining = state() == IBV_QPS_SQD && !requester_.is_drained() ? 1 : 0;
  return attributes;
}

/// The responder starts in RTR and the requester in RTS, and RESET forgets both (10.3.1).
void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  const ibv_qp_state from = state();
  context().modify(change, mask);
  const ibv_qp_state to = state();
  if (to == IBV_QPS_RESET) {
    renew(requester_, context());
    renew(responder_, context());
  } else if (to != IBV_QPS_ERR) {
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) responder().start();
    if (from == IBV_QPS_RTR) requester().start();
    if (from == IBV_QPS_SQE) requester().recover();
  }
}

void QueuePair::on_stretch(wire::Stretch& stretch, Instant now) {
  // The first packet in RTR raises Communication Established, in case the RTU is lost (11.6.3.1).
  if (!std::exchange(context().has_heard_from_peer, true) && state() == IBV_QPS_RTR) {
    context().queues.raise(IBV_EVENT_COMM_EST);
  }
  context().traffic.rx_packets += stretch.psns(mtu_log());
  if (stretch.info.is_response()) {
    requester().on_response(stretch, now);
  } else {
    responder().on_request(stretch);
  }
  context().queues.needs_attention();
}

void QueuePair::on_datagram(const wire::Segment& segment, wire::ByteView ip_header,
                            const wire::Packet& frame) {
  ++context().traffic.rx_packets;
  responder().on_datagram(segment, ip_header, frame);
  context().queues.needs_attention();
}

void QueuePair::progress(Instant now) {
  responder().progress();
  requester().progress(now);
  // Send Queue Drained is raised once, and only if the change to SQD asked for it (10.3.1).
  if (state() == IBV_QPS_SQD && requester().is_drained() &&
      std::exchange(context().attributes.en_sqd_async_notify, 0) != 0) {
    context().queues.raise(IBV_EVENT_SQ_DRAINED);
  }
}

}  // namespace spindrift::transport
