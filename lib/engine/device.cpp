#include "engine/device.hpp"

#include "engine/queue_pair.hpp"
#include "wire/greeting.hpp"
#include "wire/mad.hpp"

namespace spindrift::engine {
namespace {

/// A burst is large enough to spread the cost of a system call, and small enough for the cache.
constexpr congestion::Allowance send_burst{64 * congestion::charge_for(4096), 128};
/// Larger, so that a receiver catches up.
constexpr std::size_t receive_burst = 160;
constexpr Bytes port_turn = 16 * congestion::charge_for(4096);
constexpr std::size_t most_outgoing = 1024;

}  // namespace

std::uint64_t DeviceConfig::guid() const {
  const wire::MacAddress mac = wire::emulated_mac(address);
  const std::array<std::uint8_t, 8> eui{
      static_cast<std::uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
  return wire::Reader{eui.data()}.u64();
}

Device::Device(Core& core, DeviceConfig config, Port& port)
    : core_(core),
      config_(std::move(config)),
      mac_(wire::emulated_mac(config_.address)),
      port_(port),
      turns_(port_turn),
      endpoint_({config_.frame_limit, config_.link, config_.create_controller}, core.spray, *this,
                turns_),
      incoming_(receive_burst) {
  outgoing_.reserve(most_outgoing);
  core.cm.add_adapter(*this);
}

wire::Qpn Device::add(QueuePair& queue_pair) {
  // Random, so that a late packet for an earlier queue pair finds none. 0 and 1 are reserved for
  // management, and the last for multicast.
  constexpr std::uint32_t first = 0x10;
  constexpr std::uint32_t count = 0xffffff - first;
  require(queue_pairs_.size() < count / 2, ENOMEM);
  for (;;) {
    const wire::Qpn number{first + core_.random.below(count)};
    if (queue_pairs_.try_emplace(number, &queue_pair).second) return number;
  }
}

QueuePair* Device::find(wire::Qpn number) const {
  const auto found = queue_pairs_.find(number);
  return found == queue_pairs_.end() ? nullptr : found->second;
}

spray::Channel* Device::channel_to(const wire::IpAddress& peer, std::uint8_t traffic_class) {
  return config_.spray ? endpoint_.channel_to(peer, traffic_class, core_.now) : nullptr;
}

wire::Envelope Device::route_to(const wire::IpAddress& peer, std::uint8_t traffic_class) {
  return {
      .destination_mac = peer.is_multicast() ? wire::multicast_mac(peer) : wire::emulated_mac(peer),
      .source_mac = mac_,
      .source = config_.address,
      .destination = peer,
      .traffic_class = traffic_class};
}

bool Device::receive() {
  const std::size_t count = port_.receive(incoming_);
  for (wire::Packet& frame : std::span{incoming_}.first(count)) {
    ++counters_.rx_packets;
    counters_.rx_bytes += frame.size();
    on_frame(std::exchange(frame, {}));
  }
  const bool any = count > 0 || !looped_back_.empty();
  for (const wire::Packet& frame : looped_back_) on_frame(frame);
  looped_back_.clear();
  return any;
}

bool Device::is_for_us(const wire::Envelope& envelope) const {
  const wire::IpAddress& to = envelope.destination;
  return to == config_.address
             ? envelope.destination_mac == mac_
             : to.is_multicast() && envelope.destination_mac == wire::multicast_mac(to);
}

void Device::on_frame(const wire::Packet& buffer) {
  const auto frame = wire::parse_frame(buffer.bytes());
  if (!frame) {
    ++counters_.rx_malformed;
    return;
  }
  if (!frame->has_valid_icrc()) {
    ++counters_.rx_icrc_errors;
    return;
  }
  const wire::Bth bth = wire::read_bth(frame->body.data());
  if (!is_for_us(frame->envelope) || !bth.is_acceptable()) {
    ++counters_.rx_unwanted;
  } else if (config_.spray && wire::is_channel_opcode(bth.opcode) &&
             frame->envelope.destination == config_.address) {
    endpoint_.on_packet(*frame, buffer, core_.now);
  } else {
    on_plain(*frame, bth, buffer);
  }
}

void Device::on_plain(const wire::Frame& frame, const wire::Bth& bth, const wire::Packet& buffer) {
  const auto segment = wire::parse_segment(bth, frame.body.subspan(wire::bth_size));
  if (!segment) {
    ++counters_.rx_malformed;
    return;
  }
  bool wanted = false;
  if (frame.envelope.destination != config_.address) {
    wanted = on_multicast(frame, *segment, buffer);
  } else if (bth.destination == wire::management_qp) {
    wanted = on_management(frame, *segment);
  } else if (QueuePair* target = find(bth.destination)) {
    wanted = segment->info().has_deth ? target->receive_datagram(frame, *segment, buffer)
                                      : target->receive({frame.envelope.source}, *segment, buffer);
  }
  if (!wanted) ++counters_.rx_unwanted;
}

bool Device::on_management(const wire::Frame& frame, const wire::Segment& segment) {
  if (const auto message = wire::parse_cm_message(segment)) {
    core_.cm.on_message(*this, frame.envelope.source, *message);
    return true;
  }
  const auto greeting = config_.spray ? wire::parse_greeting(segment) : std::nullopt;
  if (greeting) endpoint_.on_greeting(frame.envelope, *greeting, core_.now);
  return greeting.has_value();
}

bool Device::on_multicast(const wire::Frame& frame, const wire::Segment& segment,
                          const wire::Packet& buffer) {
  if (!segment.info().has_deth || segment.bth.destination != wire::multicast_qp) return false;
  bool wanted = false;
  for (QueuePair* member : groups_.members(frame.envelope.destination)) {
    wanted |= member->receive_datagram(frame, segment, buffer);
  }
  return wanted;
}

void Device::deliver(spray::Channel& channel, const wire::Segment& segment, wire::Qpn source,
                     const wire::Packet& frame) {
  QueuePair* target = find(segment.bth.destination);
  if (target == nullptr ||
      !target->receive({channel.key().peer, &channel, source}, segment, frame)) {
    ++counters_.rx_unwanted;
  }
}

bool Device::pull() {
  endpoint_.begin_sending(core_.now);
  const bool flushed = port_is_full_ && flush();
  if (port_is_full_) return flushed;
  congestion::Allowance allowance = send_burst;
  turns_.serve(allowance, core_.now);
  return flushed || allowance.packets != send_burst.packets;
}

void Device::transmit(wire::Packet frame) {
  if (outgoing_.size() < most_outgoing) {
    outgoing_.push_back(std::move(frame));
  } else {
    ++counters_.tx_dropped;
  }
}

void Device::transmit_to(const transport::Destination& destination, std::uint16_t source_port,
                         wire::Packet packet) {
  const auto traffic_class = static_cast<std::uint8_t>(destination.traffic_class & ~wire::ecn_mask);
  wire::Envelope envelope = route_to(destination.address, traffic_class);
  envelope.flow_label = destination.flow_label;
  if (destination.hop_limit != 0) envelope.hop_limit = destination.hop_limit;
  wire::FrameTemplate{envelope}.seal(packet, source_port);
  if (!groups_.members(destination.address).empty()) looped_back_.push_back(packet);
  transmit(std::move(packet));
}

bool Device::can_reach(const wire::IpAddress& peer) const {
  return peer.is_v4() == config_.address.is_v4() &&
         (peer.is_multicast() || !config_.has_route || config_.has_route(peer));
}

void Device::send(const wire::IpAddress& peer, std::uint8_t traffic_class,
                  const wire::CmMessage& message) {
  wire::Packet packet = allocate();
  if (!packet) return;  // as if it were lost
  wire::write_cm_message(packet, message);
  // Each try takes another path, in case the last was dead.
  transmit_to({peer, 0, traffic_class, 0}, wire::source_port_from(core_.random.next()),
              std::move(packet));
}

bool Device::end_burst() {
  endpoint_.end_burst(core_.now);
  return flush();
}

bool Device::flush() {
  if (outgoing_.empty()) return false;
  const auto taken = std::span{outgoing_}.first(port_.transmit(outgoing_));
  counters_.tx_packets += taken.size();
  for (const wire::Packet& frame : taken) counters_.tx_bytes += frame.size();
  if (!taken.empty()) last_transmission_ = core_.now;
  outgoing_.erase(outgoing_.begin(), outgoing_.begin() + std::ssize(taken));
  port_is_full_ = !outgoing_.empty();
  return !taken.empty();
}

bool Device::is_held_up() const {
  const congestion::Demand demand = turns_.demand();
  return port_is_full_ || demand.acknowledgement || demand.data;
}

}  // namespace spindrift::engine
