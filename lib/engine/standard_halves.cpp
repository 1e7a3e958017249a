#include "engine/standard_halves.hpp"

#include <algorithm>

#include "base/mistake.hpp"
#include "base/refusal.hpp"
#include "engine/device.hpp"

namespace spindrift::engine {

void StandardHalves::modify(const ibv_qp_attr& change, int mask) {
  if ((mask & IBV_QP_AV) != 0) {
    connect(change.ah_attr.grh, (mask & IBV_QP_DEST_QPN) != 0 ? wire::Qpn{change.dest_qp_num}
                                                              : transport_.peer_number());
  }
  if ((mask & IBV_QP_STATE) != 0) {
    // No reply may come now, and neither a reset nor a disconnection may overtake an ACK.
    responses_.release_acks();
    if (change.qp_state == IBV_QPS_RESET) {
      responses_.withdraw_all();  // They could be taken for answers in the next connection.
      disconnect();
      route_.ends = {};
    }
  }
  transport_.modify(change, mask);
}

void StandardHalves::refuse_multicast_under_key(transport::WorkRequest& request) const {
  if (request.status == IBV_WC_SUCCESS && !device().has_multicast() &&
      request.destination.address.is_multicast())
    request.status = IBV_WC_LOC_QP_OP_ERR;
}

void StandardHalves::connect(const ibv_global_route& to, wire::Qpn peer) {
  const auto ends = device().ends_for(to.sgid_index, wire::IpAddress::from_wire(to.dgid.raw));
  if (!ends) fail(EINVAL, "no such pair of addresses");
  if (ends->peer.is_multicast()) {
    fail_because(EINVAL, "the peer's GID ", ends->peer.to_string(),
                 " is a multicast group, which only UD can send to; expected a host's address");
  }
  disconnect();
  transport_.requester().go_back();
  route_.ends = *ends;
  if (!transport_.is_reliable() || !device().config().spray) return;
  const spray::ChannelKey key{*ends, device().traffic_class_for(to.traffic_class),
                              wire::core_of(peer)};
  if (spray::Channel* channel = route_.device.endpoint().channel_to(key, route_.device.now())) {
    requests_.attach(*channel);
  }
}

void StandardHalves::disconnect() {
  requests_.withdraw();
  requests_.leave();
  responses_.leave();
  route_.plain.reset();
  route_.device.endpoint().void_for(route_.ends, route_.local);
}

void StandardHalves::enter_time_wait() {
  const auto last = transport_.responder().last_ack();
  if (!last) return;
  // The peer's timeout is not known, but programs give both ends the same.
  constexpr int max_tries = 8;
  const Instant now = route_.device.now();
  const Duration timeout = transport::ack_deadline(transport_.attributes().timeout, now) - now;
  const TimeWait::Entry entry{
      {transport_.service(), transport_.peer_number(), route_.local, last->psn},
      last->msn,
      route_.ends,
      device().traffic_class_for(transport_.route().traffic_class),
      now + 2 * max_tries * std::clamp<Duration>(timeout, 100ms, 5s)};
  route_.device.time_wait().add(entry);
  if (last->is_owed) route_.device.send_last_ack(entry, responses_.carrier());
}

bool StandardHalves::receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                                      const wire::Packet& buffer) {
  if (!transport_.context().is_receiving() || transport_.type() != IBV_QPT_UD) return false;
  transport_.on_datagram(segment, frame.ip_header(), buffer);
  return true;
}

bool StandardHalves::receive_congestion_notice(const wire::AddressPair& ends) {
  if (!transport_.context().is_receiving() || transport_.type() == IBV_QPT_UD ||
      ends != route_.ends) {
    return false;
  }
  if (PlainFlow* flow = route_.need_plain()) flow->on_congestion_notice();
  transport_.queues().needs_attention();
  return true;
}

Instant StandardHalves::progress() {
  if (route_.plain) route_.plain->refill();
  requests_.update();
  transport_.progress(route_.device.now());
  requests_.update();  // A completion may have lifted a fence, or a timeout may have gone back.
  responses_.update();
  return std::min(transport_.deadline(), route_.plain ? route_.plain->deadline() : never);
}

}  // namespace spindrift::engine
