#include "spray/connection.hpp"

#include <algorithm>

namespace spindrift::spray {
namespace {

/// One after the other, since the first may find either host still busy with its set-up.
constexpr int most_opening_probes = 3;

std::size_t pad_for(const Settings& settings, const wire::FrameTemplate& route,
                    const wire::Greeting& peer) {
  const auto headers =
      static_cast<Bytes>(route.ip_overhead() + wire::bth_size + wire::channel_header_size);
  const Bytes room = std::min(settings.frame_limit, peer.frame_limit) - headers;
  return static_cast<std::size_t>(std::clamp<Bytes>(room, 0, settings.link.packet_size)) / 4 * 4;
}

}  // namespace

Connection::Connection(Context& context, const wire::FrameTemplate& route,
                       const wire::Greeting& peer, wire::Epoch epoch, Reassembly::Sink& sink)
    : context_(context),
      route_(route),
      peer_channel_(peer.channel),
      epoch_(epoch),
      opening_pad_(pad_for(context.settings, route, peer)),
      controller_(context.settings.algorithm.create(context.settings.link)),
      paths_(context.settings.paths, context.resources.random, peer.source_core, context.counters),
      scoreboard_(paths_, *controller_, context.settings.link, context.resources.retained,
                  context.counters),
      reassembly_(sink, context.resources.early, context.counters),
      pacer_(*controller_, context.settings.link.lateness) {
  const congestion::Algorithm& algorithm = context.settings.algorithm;
  if (algorithm.keeps_to_one_path) paths_.set_policy(PathPolicy::single);
  if (!algorithm.needs_telemetry) return;
  surveyor_ = std::make_unique<Surveyor>(context, *controller_, paths_);
  if (!peer.returns_telemetry) fall_back();
}

void Connection::fall_back() {
  const Settings& settings = context_.settings;
  surveyor_.reset();
  controller_ = congestion::default_for_channels().create(settings.link);
  scoreboard_.set_controller(*controller_);
  pacer_ = {*controller_, settings.link.lateness};
  paths_.set_policy(settings.paths.policy);
  ++context_.counters.telemetry_fallbacks;
  context_.host.on_missing_telemetry();
}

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

void Connection::send_data(wire::Packet& packet, Sequence sequence, PathIndex path, Instant now) {
  transmit(packet, path);
  scoreboard_.on_sent(sequence, path, now);
  if (surveyor_ && scoreboard_.at(sequence).charge > 0) surveyor_->on_data_sent(path);
}

void Connection::send(Flow& flow, wire::Qpn source, wire::Packet packet, Bytes charge,
                      Instant now) {
  const Sequence sequence = scoreboard_.next();
  const Sequence previous = std::min(std::exchange(flow.latest_, sequence), sequence);
  // Only the cumulative point shows that a packet was delivered: one that is merely SACKed may
  // still be waiting.
  const std::uint64_t order = previous >= scoreboard_.cumulative() ? sequence - previous : 0;
  add(&flow, order, source, std::move(packet), charge, now);
}

Sequence Connection::send_unordered(Flow* flow, wire::Qpn source, wire::Packet packet, Bytes charge,
                                    Instant now) {
  const Sequence sequence = scoreboard_.next();
  if (flow != nullptr) flow->latest_ = sequence;
  add(flow, 0, source, std::move(packet), charge, now);
  return sequence;
}

void Connection::add(const Flow* flow, std::uint64_t order, wire::Qpn source, wire::Packet packet,
                     Bytes charge, Instant now) {
  const Sequence sequence = scoreboard_.next();
  SentPacket& sent = scoreboard_.add();
  sent.flow = flow;
  sent.charge = charge;
  sent.psn = wire::read_bth(packet.data()).psn;
  sent.source = source;
  sent.order = static_cast<std::uint16_t>(order);
  wire::make_room_for_channel_header(packet);
  wire::write_channel_header(header_for(sequence, sent, now), packet.data());
  send_data(packet, sequence, paths_.for_data(), now);
  sent.frame = std::move(packet);
}

void Connection::ask_for_an_answer(Instant now) {
  if (watchdog_.is_waiting()) return;
  send_probe({paths_.for_probe()}, now);
  watchdog_.watch(true, now);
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
    send_data(copy, *sequence, paths_.for_resend(lost.path), now);
    allowance.spend(lost.charge);
    ++context_.counters.resent;
  }
}

void Connection::on_packet(const wire::ChannelPacket& packet, const Arrival& arrival, Instant now) {
  const std::uint8_t opcode = packet.bth.opcode;
  const bool is_sack = opcode == wire::channel_opcode::sack;
  const bool is_sequenced = wire::is_sequenced(opcode);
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
    reassembly_.on_packet(packet, arrival.buffer, arrival.frame.envelope.is_marked(), now);
  } else if (!is_sack) {
    send_sack(packet.header.sequence, arrival.hop_records, now);
  } else if (packet.header.answers_probe) {
    on_probe_answer(packet.header.sequence, *sack, now);
  }
}

void Connection::on_probe_answer(wire::ChannelSerial number, const wire::SackView& sack,
                                 Instant now) {
  const auto probe = scoreboard_.on_probe_answer(number, now);
  if (!probe) return;
  watchdog_.on_answer(now);
  if (probe->purpose == Probe::Purpose::opening)
    owes_opening_probe_ =
        ++opening_probes_ < most_opening_probes && scoreboard_.next() == Sequence{};
  if (surveyor_) surveyor_->on_answer(*probe, sack.hop_records(), now);
}

void Connection::send_sack(std::optional<wire::ChannelSerial> probe, wire::ByteView hop_records,
                           Instant now) {
  wire::Packet packet = context_.host.pool().allocate();
  if (!packet) return reassembly_.forgo_sack();  // as if it were lost
  reassembly_.write_sack(packet);
  if (!hop_records.empty()) wire::append_hop_records(packet, hop_records);
  wire::ChannelHeader sack = header(now);
  sack.answers_probe = probe.has_value();
  sack.sequence = probe.value_or(wire::ChannelSerial{});
  wire::prepend_channel_headers(packet, {.opcode = wire::channel_opcode::sack}, sack);
  // A peer that has to ask may not be hearing us on the usual path.
  transmit(packet, probe && hop_records.empty() ? paths_.for_probe() : paths_.for_sack());
  ++context_.counters.sacks_sent;
}

void Connection::send_probe(Probe probe, Instant now) {
  wire::PacketPool& pool = context_.host.pool();
  wire::Packet packet = pool.allocate();
  if (!packet) return;
  if (probe.purpose == Probe::Purpose::opening) std::ranges::fill(packet.append(opening_pad_), 0);
  wire::ChannelHeader numbered = header(now);
  numbered.sequence = wire::ChannelSerial{scoreboard_.on_probe_sent(probe, now)};
  wire::prepend_channel_headers(packet, {.opcode = wire::channel_opcode::probe}, numbered);
  route_.seal(packet, paths_.port(probe.path));
  if (probe.asks_for_telemetry()) {
    packet = wire::with_telemetry(pool, packet.bytes(), surveyor_->claim_for(probe, epoch_));
    if (!packet) return;
  }
  context_.host.transmit(std::move(packet));
  ++context_.counters.probes_sent;
}

void Connection::survey(bool has_data_waiting, Instant now) {
  const Surveyor::Situation situation{
      now, std::max(scoreboard_.round_trip().smoothed(), context_.settings.link.least_round_trip),
      scoreboard_.cumulative(), has_data_waiting || scoreboard_.bytes_in_flight() > 0};
  while (const auto probe = surveyor_->poll(situation)) send_probe(*probe, now);
  if (surveyor_->has_given_up()) fall_back();
}

void Connection::begin_sending(Instant now) {
  scoreboard_.detect_losses(now);
  pacer_.refill(now);
}

void Connection::end_burst(bool has_data_waiting, Instant now) {
  if (now >= reassembly_.sack_deadline()) send_sack({}, {}, now);
  // The round trip is best measured before there is a queue of our own making.
  if (std::exchange(owes_opening_probe_, false))
    send_probe({paths_.for_probe(), Probe::Purpose::opening}, now);
  if (surveyor_) survey(has_data_waiting, now);
  watchdog_.watch(scoreboard_.has_packets_in_flight(), now);
  if (now >= probe_deadline()) {
    if (watchdog_.is_eager()) {
      send_probe({paths_.for_probe()}, now);
    } else {
      controller_->on_timeout(now);
    }
    watchdog_.on_probe(now);
    send_probe({paths_.for_probe()}, now);
  }
  // An idle channel sends nothing, and so can expire.
  if (!scoreboard_.has_packets_in_flight()) return;
  if (const auto path = paths_.for_revival(now, scoreboard_.round_trip().smoothed())) {
    send_probe({*path}, now);
  }
}

Instant Connection::probe_deadline() const {
  return watchdog_.probe_deadline(scoreboard_.round_trip().upper_bound());
}

Instant Connection::deadline() const {
  return std::min({scoreboard_.loss_deadline(), probe_deadline(), pacer_.deadline(),
                   reassembly_.sack_deadline(), surveyor_ ? surveyor_->deadline() : never});
}

}  // namespace spindrift::spray
