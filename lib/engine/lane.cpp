#include "engine/lane.hpp"

#include <algorithm>

namespace spindrift::engine {

PlainFlow& Route::need_plain() {
  if (!plain) {
    plain = std::make_unique<PlainFlow>(device, ends, queue_pair.route(), queue_pair.peer_number());
    plain->refill();
  }
  return *plain;
}

PlainFlow* Lane::plain_flow() {
  if (sprayed_ || queue_pair().type() == IBV_QPT_UD) return nullptr;
  return route_.plain || own_demand().data ? &route_.need_plain() : nullptr;
}

void Lane::attach(spray::Channel& channel) {
  leave();
  channel_ = &channel;
  channel.attach(*this);
}

void Lane::withdraw() {
  if (channel_ != nullptr) channel_->withdraw(*this);
}

void Lane::leave() {
  set_sprayed(false);
  if (channel_ != nullptr) std::exchange(channel_, nullptr)->detach(*this);
}

bool Lane::channel_is_usable() const {
  const std::size_t extra = queue_pair().service() == wire::Service::xrc ? wire::xrceth_size : 0;
  return channel_ != nullptr &&
         channel_->can_carry(queue_pair().mtu(), wire::largest_payload_headers + extra);
}

void Lane::set_sprayed(bool sprayed) {
  if (std::exchange(sprayed_, sprayed) == sprayed) return;
  congestion::Turns::withdraw(*this);
  if (sprayed) route_.plain.reset();
}

void Lane::offer() {
  if (sprayed_) {
    channel_->offer(*this);
  } else {
    route_.device.offer(*this);
  }
}

congestion::Demand Lane::demand() {
  congestion::Demand wanted = own_demand();
  if (const PlainFlow* flow = plain_flow()) wanted.data &= flow->credit() > 0;
  return wanted;
}

void Lane::produce(congestion::Allowance& allowance, Instant /*now*/) {
  PlainFlow* flow = plain_flow();
  if (flow == nullptr) return own_produce(allowance);
  const Bytes granted = std::min(allowance.bytes, flow->credit());
  congestion::Allowance left{granted, allowance.packets};
  own_produce(left);
  flow->spend(granted - left.bytes);
  allowance = {allowance.bytes - (granted - left.bytes), left.packets};
}

wire::Packet Lane::allocate() {
  wire::Packet packet = route_.device.pool().allocate();
  if (packet) ++staged_;
  return packet;
}

void Lane::transmit(wire::Packet packet, Bytes charge) {
  --staged_;
  ++queue_pair().context().traffic.tx_packets;
  if (sprayed_) {
    channel_->send(*this, route_.local, std::move(packet), charge, route_.device.now());
  } else {
    route_.need_plain().transmit(std::move(packet));
  }
}

void Lane::transmit_to(const transport::Destination& destination, wire::Packet packet) {
  --staged_;
  ++queue_pair().context().traffic.tx_packets;
  route_.device.transmit_datagram(destination, route_.datagram_port, std::move(packet));
}

void Lane::abandon(Bytes charge) {
  --staged_;
  if (sprayed_) channel_->abandon(charge);
}

bool Lane::is_at_work_on(std::optional<wire::Psn> psn, Instant since) const {
  if (!sprayed_) return !psn && route_.device.has_been_busy_since(since);
  return channel_->was_live_after(since) && (!psn || channel_->is_carrying(*this, *psn));
}

void RequestLane::update() {
  transport::Requester& requester = queue_pair().requester();
  const bool usable = channel_is_usable();
  const bool is_draining = usable && requester.has_unacknowledged() && !requester.has_timed_out();
  if (usable != is_sprayed() && can_switch() && !is_draining) {
    if (usable) requester.go_back();
    set_sprayed(usable);
  }
  const bool may_go_on = usable == is_sprayed();
  requester.set_window(may_go_on ? transport::Requester::widest_window : 0);
  if (PlainFlow* flow = plain_flow(); flow != nullptr && queue_pair().is_reliable()) {
    flow->follow(requester);
    if (may_go_on) requester.set_window(flow->window_in_packets());
  }
  offer();
}

void RequestLane::on_channel_change(bool was_open) {
  // A channel may have a great many idle ones, and settling them all would stop the core for long.
  if (queue_pair().requester().is_idle()) return set_sprayed(channel_is_usable());
  if (was_open && is_sprayed()) queue_pair().requester().go_back();
  owner().needs_attention();
}

void ResponseLane::on_request_through(spray::Channel& carrier) {
  if (channel() != &carrier && (!is_sprayed() || can_switch())) attach(carrier);
  peer_sprays_ = true;
}

void ResponseLane::update() {
  if (can_switch()) set_sprayed(peer_sprays_ && channel_is_usable());
  offer();
}

void ResponseLane::on_channel_change(bool /*was_open*/) {
  peer_sprays_ = false;
  owner().needs_attention();
}

}  // namespace spindrift::engine
