#include "spray/channel.hpp"

#include <algorithm>

namespace spindrift::spray {
namespace {

constexpr Bytes flow_turn = 16 * congestion::charge_for(4096);
/// How long a channel outlives its last flow and its last packet.
constexpr Duration idle_limit = 30s;
/// A peer that was heard this lately has neither forgotten the channel nor had time to restart.
constexpr Duration longest_certainty = 1s;

}  // namespace

Channel::Channel(Context& context, const ChannelKey& key, wire::ChannelId id, Instant now)
    : Timer(context.resources.timers),
      context_(context),
      key_(key),
      id_(id),
      route_(context.host.route_to(key.ends, key.traffic_class | wire::ecn_capable)),
      negotiation_({.traffic_class = key.traffic_class,
                    .frame_limit = context.settings.frame_limit,
                    .channel = id,
                    .source_core = context.resources.core,
                    .destination_core = key.remote_core},
                   context.resources.random),
      turns_(flow_turn),
      last_used_(now) {
  touch();
}

ChannelStatus Channel::status() const {
  if (!connection_) return {.key = key_};
  return {.key = key_,
          .open = true,
          .window = connection_->controller().window(),
          .round_trip = connection_->scoreboard().round_trip().smoothed(),
          .paths_used = connection_->paths().used(),
          .paths_retired = connection_->paths().retired(),
          .in_flight = connection_->scoreboard().bytes_in_flight(),
          .paths = connection_->paths().status()};
}

bool Channel::can_carry(std::size_t mtu, std::size_t headers) const {
  const std::size_t largest =
      route_.ip_overhead() + wire::bth_size + wire::channel_header_size + headers + mtu;
  return connection_ &&
         largest <= std::min(context_.settings.frame_limit, negotiation_.peer().frame_limit);
}

void Channel::attach(Flow& flow) {
  flows_.push_back(flow);
  flow.latest_ = Flow::none;
}

bool Channel::has_sent_lately(const Flow& flow) const {
  return connection_ && flow.latest_ != Flow::none &&
         flow.latest_ >= connection_->scoreboard().cumulative();
}

void Channel::detach(Flow& flow) {
  if (has_sent_lately(flow)) connection_->scoreboard().disown(flow);
  congestion::Turns::withdraw(flow);
  IntrusiveList<Flow, Flow>::remove(flow);
  touch();
}

void Channel::offer(Flow& flow) {
  turns_.offer(flow);
  touch();
}

void Channel::send(Flow& flow, wire::Qpn source, wire::Packet packet, Bytes charge, Instant now) {
  abandon(charge);
  if (connection_) connection_->send(flow, source, std::move(packet), charge, now);
}

Sequence Channel::send_unordered(Flow* flow, wire::Qpn source, wire::Packet packet, Bytes charge,
                                 Instant now) {
  abandon(charge);
  if (!connection_) return {};
  return connection_->send_unordered(flow, source, std::move(packet), charge, now);
}

void Channel::offer_when_sure(Flow& flow, Instant now) {
  if (!connection_ || now - last_heard_ < longest_certainty) return offer(flow);
  connection_->ask_for_an_answer(now);
  unsure_.push_back(flow);
  touch();
}

void Channel::on_heard(Instant now) {
  last_heard_ = now;
  while (congestion::Source* flow = unsure_.pop_front()) turns_.offer(*flow);
}

void Channel::hurry(Instant now) {
  if (!connection_) negotiation_.hurry(now);
  touch();
}

void Channel::abandon(Bytes charge) {
  promised_.spend(charge);
  touch();
}

void Channel::withdraw(const Flow& flow) {
  if (has_sent_lately(flow)) connection_->scoreboard().withdraw(flow);
}

void Channel::void_for(wire::Qpn destination) {
  if (connection_) connection_->reassembly().void_for(destination);
}

bool Channel::is_carrying(const Flow& flow, wire::Psn psn) const {
  return has_sent_lately(flow) && connection_->scoreboard().is_carrying(flow, psn);
}

bool Channel::has_delivered(Sequence sequence) const {
  return connection_ && sequence < connection_->scoreboard().cumulative();
}

bool Channel::was_live_after(Instant when) const {
  return connection_ && connection_->watchdog().was_live_after(when);
}

congestion::Demand Channel::demand() {
  if (!connection_) return {};
  const congestion::Allowance open = connection_->allowance(promised_);
  const congestion::Demand lost = connection_->resend_demand();
  const congestion::Demand fresh = open.packets > 0 ? turns_.demand() : congestion::Demand{};
  return {.acknowledgement = lost.acknowledgement || fresh.acknowledgement,
          .data = open.bytes > 0 && (lost.data || fresh.data)};
}

void Channel::produce(congestion::Allowance& allowance, Instant now) {
  if (!connection_) return;
  const congestion::Allowance open = connection_->allowance(promised_);
  // A lost packet already has its number and its buffer, so only the port limits their count.
  const congestion::Allowance granted{std::min(allowance.bytes, open.bytes), allowance.packets};
  congestion::Allowance after_resends = granted;
  connection_->resend(after_resends, now);

  const std::size_t fresh_limit = std::min(after_resends.packets, open.packets);
  congestion::Allowance left{after_resends.bytes, fresh_limit};
  turns_.serve(left, now);
  promised_.bytes += after_resends.bytes - left.bytes;
  promised_.packets += fresh_limit - left.packets;

  const Bytes spent = granted.bytes - left.bytes;
  connection_->on_spent(spent);
  allowance = {allowance.bytes - spent, after_resends.packets - (fresh_limit - left.packets)};
  touch();
}

void Channel::replace_connection() {
  const bool was_open = connection_ != nullptr;
  connection_.reset();
  if (was_open) ++context_.counters.channel_restarts;
  if (negotiation_.is_agreed()) {
    Reassembly::Sink& sink = *this;
    connection_ = std::make_unique<Connection>(context_, route_, negotiation_.peer(),
                                               negotiation_.epoch(), sink);
    ++context_.counters.channels_opened;
  }
  for (Flow* flow = flows_.front(); flow != nullptr; flow = flows_.after(*flow)) {
    flow->latest_ = Flow::none;
    flow->on_channel_change(was_open);
  }
}

void Channel::start_again() {
  negotiation_.set_frame_limit(context_.settings.frame_limit);
  negotiation_.restart();
  replace_connection();
  touch();
}

void Channel::on_greeting(const wire::Greeting& greeting, Instant now) {
  if (negotiation_.on_greeting(greeting)) {
    on_heard(now);
    replace_connection();
  }
  touch();
}

bool Channel::on_packet(const wire::ChannelPacket& packet, const Arrival& arrival, Instant now) {
  touch();
  if (!connection_) {
    // Probably the welcome was lost. The next hello settles it either way.
    negotiation_.hurry(now);
    return true;
  }
  if (packet.header.epoch != negotiation_.epoch()) return false;
  connection_->on_packet(packet, arrival, now);
  last_used_ = now;
  on_heard(now);
  return true;
}

void Channel::on_reset(const wire::ChannelHeader& header) {
  if (!connection_ || header.epoch != negotiation_.epoch() ||
      header.channel != negotiation_.peer().channel) {
    return;
  }
  start_again();
}

void Channel::deliver(const wire::ChannelPacket& packet, const wire::Packet& frame) {
  if (packet.bth.opcode == wire::channel_opcode::tombstone) return;
  if (packet.bth.opcode == wire::channel_opcode::srd) {
    if (const auto srd = wire::parse_srd(packet))
      return context_.host.deliver_srd(*this, *srd, frame);
  } else if (const auto segment = wire::unwrap_rc(packet)) {
    return context_.host.deliver(*this, *segment, packet.header.source, frame);
  }
  ++context_.counters.invalid;
}

void Channel::on_timer(Instant now) {
  if (connection_ && connection_->watchdog().has_given_up(now)) start_again();
  touch();
}

void Channel::begin_sending(Instant now) {
  if (connection_) connection_->begin_sending(now);
}

void Channel::end_burst(Instant now) {
  if (const auto greeting = negotiation_.poll(now)) send_greeting(*greeting);
  if (connection_) connection_->end_burst(turns_.demand().data, now);
  if (!flows_.empty()) last_used_ = now;
  wake_by(std::min(connection_ ? connection_->deadline() : negotiation_.deadline(), expiry()));
}

void Channel::send_greeting(const wire::Greeting& greeting) {
  wire::Packet packet = context_.host.pool().allocate();
  if (!packet) return;
  wire::write_greeting(packet, greeting);
  // Each try takes another path, in case the last was dead.
  route_.seal(packet,
              context_.settings.paths.any_port(key_.remote_core, context_.resources.random.next()));
  context_.host.transmit(std::move(packet));
  ++context_.counters.greetings_sent;
}

Instant Channel::expiry() const {
  if (!flows_.empty()) return never;
  return connection_ ? last_used_ + idle_limit : last_used_;
}

}  // namespace spindrift::spray
