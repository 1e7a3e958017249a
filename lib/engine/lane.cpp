#include "engine/lane.hpp"

namespace spindrift::engine {
namespace {

/// Go-back-N resends the whole window after a loss, so plain RC gets a modest one.
constexpr std::uint32_t plain_window = 128;

}  // namespace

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
  const std::size_t extra = queue_pair_.service() == wire::Service::xrc ? wire::xrceth_size : 0;
  return channel_ != nullptr && channel_->can_carry(queue_pair_.mtu() + extra);
}

void Lane::set_sprayed(bool sprayed) {
  if (std::exchange(sprayed_, sprayed) != sprayed) congestion::Turns::withdraw(*this);
}

void Lane::offer() {
  if (sprayed_) {
    channel_->offer(*this);
  } else {
    route_.device.offer(*this);
  }
}

wire::Packet Lane::allocate() {
  wire::Packet packet = route_.device.allocate();
  if (packet) ++staged_;
  return packet;
}

void Lane::transmit(wire::Packet packet, Bytes charge) {
  --staged_;
  if (sprayed_) {
    channel_->send(*this, route_.local, std::move(packet), charge, route_.device.now());
  } else {
    route_.plain.seal(packet, route_.source_port);
    route_.device.transmit(std::move(packet));
  }
}

void Lane::transmit_to(const transport::Destination& destination, wire::Packet packet) {
  --staged_;
  route_.device.transmit_to(destination, route_.source_port, std::move(packet));
}

void Lane::abandon(Bytes charge) {
  --staged_;
  if (sprayed_) channel_->abandon(charge);
}

bool Lane::is_at_work_on(std::optional<wire::Psn> psn, Instant since) const {
  if (!sprayed_) return !psn && route_.device.has_transmitted_after(since);
  return channel_->was_live_after(since) && (!psn || channel_->is_carrying(*this, *psn));
}

void RequestLane::update() {
  transport::Requester& requester = queue_pair().requester();
  const bool usable = channel_is_usable();
  if (can_switch() && !(usable && requester.has_unacknowledged())) set_sprayed(usable);
  const std::uint32_t window = usable ? transport::Requester::widest_window : plain_window;
  requester.set_window(usable == is_sprayed() ? window : 0);
  offer();
}

void RequestLane::on_channel_change(bool was_open) {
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
