#include "engine/plain_flow.hpp"

#include <algorithm>

#include "engine/device.hpp"

namespace spindrift::engine {
namespace {

/// A flow label picks the UDP source port as it does on Linux, which lets an application choose its
/// path.
std::uint16_t source_port_for(std::uint32_t flow_label, wire::Qpn peer, DeviceSlice& device) {
  constexpr std::uint32_t label_mask = 0xfffff;
  const std::uint32_t label = flow_label & label_mask;
  if (label != 0) return wire::source_port_from(label ^ label >> 14);
  return device.device().config().paths.any_port(wire::core_of(peer), device.core().random.next());
}

}  // namespace

PlainFlow::PlainFlow(DeviceSlice& device, const wire::AddressPair& ends,
                     const ibv_global_route& route, wire::Qpn peer)
    : device_(device),
      ends_(ends),
      peer_(peer),
      source_port_(source_port_for(route.flow_label, peer, device)),
      route_(device.route_to(
          ends, device.device().traffic_class_for(route.traffic_class) | wire::ecn_capable)),
      controller_(device.device().config().plain_controller.create(device.device().profile())),
      pacer_(*controller_, device.device().profile().lateness),
      packet_charge_(device.device().profile().packet_size) {
  const DeviceConfig& config = device.device().config();
  if (!config.spray && config.channel_controller.needs_telemetry)
    device.device().on_missing_telemetry();
}

void PlainFlow::transmit(wire::Packet packet) { route_.send(std::move(packet), source_port_); }

std::uint32_t PlainFlow::window_in_packets() const {
  constexpr Bytes widest = transport::Requester::widest_window;
  return static_cast<std::uint32_t>(
      std::clamp<Bytes>(controller_->window() / packet_charge_, 1, widest));
}

void PlainFlow::follow(const transport::Requester& requester) {
  const Instant now = device_.now();
  const auto charge = [this](std::uint64_t packets) {
    return static_cast<Bytes>(packets) * packet_charge_;
  };
  if (const auto before = std::exchange(go_backs_, requester.go_backs());
      before && before != go_backs_) {
    timing_.reset();
    controller_->on_loss(packet_charge_, now);
  }
  const transport::PacketNumber acknowledged = requester.acknowledged();
  if (timing_ && acknowledged > timing_->packet) {
    round_trip_ = now - std::exchange(timing_, {})->sent_at;
  }
  if (round_trip_ && acknowledged > acknowledged_) {
    controller_->on_acknowledgement(
        {.now = now,
         .bytes = charge(acknowledged - acknowledged_),
         .in_flight = charge(requester.sent() - acknowledged),
         .round_trip = *round_trip_,
         .window_limited = 2 * charge(sent_ - acknowledged_) >= controller_->window()});
  }
  if (!timing_ && requester.sent() > std::max(sent_, acknowledged)) {
    timing_ = {std::max(sent_, acknowledged), now};
  }
  acknowledged_ = acknowledged;
  sent_ = requester.sent();
}

void PlainFlow::on_marked_packet() {
  transport::Counters& counters = device_.transport_counters();
  ++counters.np_ecn_marked_roce_packets;
  wire::Packet notice = device_.now() >= next_notice_ ? device_.pool().allocate() : wire::Packet{};
  if (!notice) return;
  const DeviceConfig& config = device_.device().config();
  next_notice_ = device_.now() + config.cnp_interval;
  wire::write_congestion_notice(notice, peer_);
  device_.route_to(ends_, static_cast<std::uint8_t>(config.cnp_dscp << 2U))
      .send(std::move(notice), source_port_);
  ++counters.np_cnp_sent;
}

}  // namespace spindrift::engine
