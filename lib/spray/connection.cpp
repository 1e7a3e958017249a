#include "spray/connection.hpp"

#include <algorithm>

namespace spindrift::spray {

Connection::Connection(Context& context, const wire::FrameTemplate& route,
                       const wire::Greeting& peer, wire::Epoch epoch, Reassembly::Sink& sink)
    : context_(context),
      route_(route),
      peer_channel_(peer.channel),
      epoch_(epoch),
      controller_(context.settings.create_controller(context.settings.link)),
      paths_(context.resources.random, peer.source_core),
      scoreboard_(paths_, *controller_, context.resources.retained, context.counters),
      reassembly_(sink, context.resources.early, context.counters) {}

congestion::Allowance Connection::allowance(congestion::Allowance promised) const {
  const Bytes bytes = controller_->window() - scoreboard_.bytes_in_flight() - promised.bytes;
  const std::size_t room = scoreboard_.room();
  return {std::min(bytes, pacer_.credit()), room - std::min(room, promised.packets)};
}

wire::ChannelHeader Connection::header(Instant now) {
  wire::ChannelHeader header{
      .channel = peer_channel_, .epoch = epoch_, .source = wire::Qpn{context_.resources.core}};
  reassembly_.piggyback(header, now);
  return header;
}

wire::ChannelHeader Connection::header_for(Sequence sequence, const SentPacket& packet,
                                           Instant now) {
  wire::ChannelHeader sequenced = header(now);
  sequenced.sequence = wire::ChannelSerial{sequence};
  sequenced.order = packet.order;
  sequenced.source = packet.source;
  sequenced.resent = packet.sends > 0;
  return sequenced;
}

void Connection::transmit(wire::Packet& packet, PathIndex path) {
  route_.seal(packet, paths_.port(path));
  context_.host.transmit(packet);
}

void Connection::send(Flow& flow, wire::Qpn source, wire::Packet packet, Bytes charge,
                      Instant now) {
  const Sequence sequence = scoreboard_.next();
  const Sequence previous = std::min(std::exchange(flow.latest_, sequence), sequence);
  // Only the cumulative point shows that a packet was delivered: one that is merely SACKed may
  // still be waiting.
  const std::uint64_t order = previous >= scoreboard_.cumulative() ? sequence - previous : 0;
  SentPacket& sent = scoreboard_.add();
  sent.flow = &flow;
  sent.charge = charge;
  sent.psn = wire::read_bth(packet.data()).psn;
  sent.source = source;
  sent.order = static_cast<std::uint16_t>(order);
  wire::make_room_for_channel_header(packet);
  wire::write_channel_header(header_for(sequence, sent, now), packet.data());
  const PathIndex path = paths_.for_data();
  transmit(packet, path);
  sent.frame = std::move(packet);
  scoreboard_.on_sent(sequence, path, now);
}

congestion::Demand Connection::resend_demand() {
  const auto lost = scoreboard_.next_lost();
  if (!lost) return {};
  const bool exempt = scoreboard_.at(*lost).charge == 0;
  return {.acknowledgement = exempt, .data = !exempt};
}

void Connection::resend(congestion::Allowance& allowance, Instant now) {
  while (const auto sequence = scoreboard_.next_lost()) {
    SentPacket& lost = scoreboard_.at(*sequence);
    if (!(lost.charge == 0 ? allowance.permits_acknowledgement() : allowance.permits_data())) break;
    // A port may still hold the first frame, so the new path and its ICRC go on a copy.
    wire::PacketPool& pool = context_.host.pool();
    wire::Packet copy = lost.frame ? pool.copy_of(route_.body_of(lost.frame)) : pool.allocate();
    if (!copy) break;
    const wire::ChannelHeader header = header_for(*sequence, lost, now);
    if (lost.frame) {
      wire::write_channel_header(header, copy.data());
    } else {
      wire::prepend_channel_headers(copy, {.opcode = wire::channel_opcode::tombstone}, header);
      lost.charge = std::min(lost.charge, congestion::charge_for(0));
    }
    const PathIndex path = paths_.for_resend(lost.path);
    transmit(copy, path);
    scoreboard_.on_sent(*sequence, path, now);
    allowance.spend(lost.charge);
    ++context_.counters.resent;
  }
}

void Connection::on_packet(const wire::ChannelPacket& packet, const wire::Frame& frame,
                           const wire::Packet& buffer, Instant now) {
  const std::uint8_t opcode = packet.bth.opcode;
  const bool is_sack = opcode == wire::channel_opcode::sack;
  const bool is_sequenced = wire::carries_rc(opcode) || opcode == wire::channel_opcode::tombstone;
  const auto sack = is_sack ? wire::SackView::parse(packet.rest()) : wire::SackView{};
  const bool well_formed = sack &&
                           (is_sack || is_sequenced || opcode == wire::channel_opcode::probe) &&
                           (is_sack || !packet.header.answers_probe);
  const auto news =
      well_formed ? scoreboard_.on_feedback(packet.header, *sack, now) : Scoreboard::News::invalid;
  if (news == Scoreboard::News::invalid) {
    ++context_.counters.invalid;
    return;
  }
  if (news == Scoreboard::News::progress) watchdog_.on_answer(now);

  if (is_sequenced) {
    reassembly_.on_packet(packet, buffer, frame.envelope.is_marked(), now);
  } else if (!is_sack) {
    send_sack(packet.header.sequence, now);
  }
}

void Connection::send_sack(std::optional<wire::ChannelSerial> probe, Instant now) {
  wire::Packet packet = context_.host.pool().allocate();
  if (!packet) return reassembly_.forgo_sack();  // as if it were lost
  reassembly_.write_sack(packet);
  wire::ChannelHeader sack = header(now);
  sack.answers_probe = probe.has_value();
  sack.sequence = probe.value_or(wire::ChannelSerial{});
  wire::prepend_channel_headers(packet, {.opcode = wire::channel_opcode::sack}, sack);
  transmit(packet, paths_.for_control());
  ++context_.counters.sacks_sent;
}

void Connection::send_probe(PathIndex path, Instant now) {
  wire::Packet packet = context_.host.pool().allocate();
  if (!packet) return;
  wire::ChannelHeader probe = header(now);
  probe.sequence = wire::ChannelSerial{scoreboard_.on_probe_sent(path)};
  wire::prepend_channel_headers(packet, {.opcode = wire::channel_opcode::probe}, probe);
  transmit(packet, path);
  ++context_.counters.probes_sent;
}

void Connection::begin_sending(Instant now) {
  scoreboard_.detect_losses(now);
  pacer_.refill(now);
}

void Connection::end_burst(Instant now) {
  if (now >= reassembly_.sack_deadline()) send_sack({}, now);
  watchdog_.watch(scoreboard_.has_packets_in_flight(), now);
  if (now >= probe_deadline()) {
    if (watchdog_.has_unanswered_probe()) controller_->on_timeout(now);
    watchdog_.on_probe(now);
    send_probe(paths_.for_control(), now);
  }
  // An idle channel sends nothing, and so can expire.
  if (!scoreboard_.has_packets_in_flight()) return;
  if (const auto path = paths_.for_revival(now, scoreboard_.round_trip().smoothed())) {
    send_probe(*path, now);
  }
}

Instant Connection::probe_deadline() const {
  return watchdog_.probe_deadline(scoreboard_.round_trip().upper_bound());
}

Instant Connection::deadline() const {
  return std::min({scoreboard_.loss_deadline(), probe_deadline(), pacer_.deadline(),
                   reassembly_.sack_deadline()});
}

}  // namespace spindrift::spray
