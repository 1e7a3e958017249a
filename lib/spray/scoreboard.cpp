#include "spray/scoreboard.hpp"

#include <algorithm>
#include <bit>

namespace spindrift::spray {
namespace {

using State = SentPacket::State;

/// A packet that is lost this often, while others get through, is probably too large for the path.
constexpr std::uint8_t hopeless_sends = 32;
constexpr std::size_t most_probes_outstanding = 64;

}  // namespace

Scoreboard::Scoreboard(Paths& paths, congestion::Controller& controller,
                       const congestion::Link& link, Budget& retained, Counters& counters)
    : paths_(paths),
      controller_(&controller),
      retained_(retained),
      counters_(counters),
      round_trip_(2 * link.least_round_trip),
      margin_(2 * link.least_round_trip + 16 * link.lateness) {}

std::size_t Scoreboard::room() const {
  // One packet is always allowed, so that silent peers cannot use up the budget of the others.
  const std::size_t buffers =
      std::max<std::size_t>(retained_.room(), retained_.held() == 0 ? 1 : 0);
  return std::min(buffers, wire::sequence_span - packets_.size());
}

SentPacket& Scoreboard::add() {
  retained_.take();
  ++counters_.sent;
  return packets_.push_back({});
}

void Scoreboard::on_sent(Sequence sequence, PathIndex path, Instant now) {
  SentPacket& packet = at(sequence);
  packet.transmission = ++last_transmission_;
  packet.sent_at = now;
  packet.overtaken_at = never;
  packet.path = path;
  // A full receiver drops whatever is early, so only tries in its turn count against a packet.
  const bool is_in_turn = packet.order == 0 || packet.order > sequence - cumulative_;
  packet.sends = std::min<std::uint8_t>(packet.sends + 1, is_in_turn ? hopeless_sends : 2);
  packet.state = State::in_flight;
  bytes_in_flight_ += packet.charge;
  ++packets_in_flight_;
  paths_.on_sent(path);
  flights_.push_back({sequence, packet.transmission});
}

Transmission Scoreboard::on_probe_sent(Probe probe, Instant now) {
  if (probes_.size() == most_probes_outstanding) probes_.pop_front();
  return probes_.push_back({++last_transmission_, now, probe}).transmission;
}

std::optional<Sequence> Scoreboard::next_lost() {
  for (; !lost_.empty(); lost_.pop()) {
    const Sequence sequence = lost_.top();
    if (sequence >= cumulative_ && at(sequence).state == State::lost) return sequence;
  }
  return {};
}

bool Scoreboard::is_valid(Sequence cumulative, const wire::SackView& sack) const {
  if (cumulative > next()) return false;
  for (std::size_t index = sack.word_count(); index-- > 0;) {
    if (const std::uint64_t word = sack.word(index); word != 0) {
      return cumulative + 64 * index + std::bit_width(word) <= next();
    }
  }
  return true;
}

Scoreboard::News Scoreboard::on_feedback(const wire::ChannelHeader& header,
                                         const wire::SackView& sack, Instant now) {
  // What most of the packets of a one-way stream say.
  if (header.cumulative == wire::ChannelSerial{cumulative_} && sack.is_empty() &&
      header.needless == needless_reported_)
    return News::none;
  // Feedback from behind the cumulative point was overtaken by newer feedback.
  const bool stale =
      header.cumulative.steps_from(wire::ChannelSerial{cumulative_}) >= wire::ChannelSerial::half;
  const Sequence cumulative = header.cumulative.at_or_after(cumulative_);
  if (stale) return News::none;
  if (!is_valid(cumulative, sack)) return News::invalid;

  note_needless(header.needless, now);
  for (std::size_t index = 0; index < sack.mark_count(); ++index) {
    const Sequence marked = sack.mark(index).at_or_after(cumulative_);
    if (marked < next()) at(marked).marked = true;
  }
  Tally tally{.ack = {.now = now,
                      .window_limited = 2 * bytes_in_flight_ >= controller_->window(),
                      .receiver_delay = header.ack_delay}};
  for (; cumulative_ < cumulative; ++cumulative_) {
    acknowledge(packets_.front(), tally);
    packets_.pop_front();
  }
  for (std::size_t index = 0; index < sack.word_count(); ++index) {
    for (std::uint64_t word = sack.word(index); word != 0; word &= word - 1) {
      acknowledge(packets_[64 * index + static_cast<unsigned>(std::countr_zero(word))], tally);
    }
  }
  if (!tally.any) return News::none;

  if (tally.newest != Transmission{}) round_trip_.add(tally.ack.round_trip);
  if (!first_flight_end_) first_flight_end_ = next();
  if (cumulative_ >= *first_flight_end_) margin_.on_first_flight_answered(round_trip_.smoothed());
  margin_.age(now, round_trip_.smoothed());
  if (tally.ack.bytes > 0) {
    tally.ack.round_trip = round_trip_.latest();
    tally.ack.in_flight = bytes_in_flight_;
    controller_->on_acknowledgement(tally.ack);
  }
  return News::progress;
}

void Scoreboard::acknowledge(SentPacket& packet, Tally& tally) {
  if (packet.state == State::acknowledged) return;
  land(packet, State::acknowledged);
  release_frame(packet);
  tally.any = true;
  tally.ack.bytes += packet.charge;
  if (packet.marked) tally.ack.marked_bytes += packet.charge;

  const Instant now = tally.ack.now;
  const Duration elapsed = now - packet.sent_at;
  const Duration held = tally.ack.receiver_delay;
  const Duration took = held < elapsed ? elapsed - held : elapsed;
  // Without samples from resends, a sender that has only those to send would go on believing in the
  // queue that lost them. One that is answered too soon was not needed.
  const bool is_resent = packet.sends > 1;
  if (packet.transmission > tally.newest && (!is_resent || took >= round_trip_.least())) {
    tally.newest = packet.transmission;
    tally.ack.round_trip = took;
  }
  if (is_resent) return;
  if (packet.overtaken_at != never) {
    margin_.on_late_arrival(now - packet.overtaken_at, round_trip_.smoothed());
  }
  note_answered(packet.path, packet.transmission);
  paths_.on_measured(packet.path, took);
  paths_.on_delivered(packet.path, packet.marked, took > round_trip_.upper_bound(), now,
                      round_trip_.smoothed());
}

std::optional<Probe> Scoreboard::on_probe_answer(wire::ChannelSerial number, Instant now) {
  SentProbe answered;
  for (std::size_t index = 0; index < probes_.size(); ++index) {
    if (wire::ChannelSerial{probes_[index].transmission} != number) continue;
    answered = std::exchange(probes_[index], {});
    break;
  }
  while (!probes_.empty() && probes_.front().transmission == Transmission{}) probes_.pop_front();
  if (answered.transmission == Transmission{}) return {};

  const Duration took = now - answered.sent_at;
  note_answered(answered.probe.path, answered.transmission);
  paths_.on_probe_answered(answered.probe.path, took > round_trip_.upper_bound());
  if (answered.probe.purpose == Probe::Purpose::opening) {
    round_trip_.add(took);
    controller_->on_acknowledgement({.now = now,
                                     .in_flight = bytes_in_flight_,
                                     .round_trip = round_trip_.latest(),
                                     .window_limited = false});
  }
  return answered.probe;
}

void Scoreboard::note_answered(PathIndex path, Transmission transmission) {
  answered_by_path_[path] = std::max(answered_by_path_[path], transmission);
  newest_answered_ = std::max(newest_answered_, transmission);
}

void Scoreboard::note_needless(std::uint8_t total, Instant now) {
  const auto more = static_cast<std::uint8_t>(total - needless_reported_);
  if (more == 0 || more >= 128) return;  // no news, or old news
  needless_reported_ = total;
  counters_.needless_resends += more;
  margin_.on_needless_resend(now, round_trip_.smoothed());
}

void Scoreboard::land(SentPacket& packet, State state) {
  if (packet.state == State::in_flight) {
    bytes_in_flight_ -= packet.charge;
    --packets_in_flight_;
  }
  packet.state = state;
}

void Scoreboard::release_frame(SentPacket& packet) {
  if (!packet.frame) return;
  packet.frame = {};
  retained_.give_back();
}

SentPacket* Scoreboard::still_flying(Flight flight) {
  if (flight.sequence < cumulative_) return nullptr;
  SentPacket& packet = at(flight.sequence);
  const bool same = packet.state == State::in_flight && packet.transmission == flight.transmission;
  return same ? &packet : nullptr;
}

void Scoreboard::detect_losses(Instant now) {
  while (!flights_.empty()) {
    SentPacket* packet = still_flying(flights_.front());
    if (packet != nullptr && packet->transmission > newest_answered_) break;
    const Flight flight = flights_.pop_front();
    if (packet == nullptr) continue;
    packet->overtaken_at = now;
    overtaken_.push_back(flight);
  }

  loss_deadline_ = never;
  std::erase_if(overtaken_, [&](Flight flight) {
    SentPacket* packet = still_flying(flight);
    if (packet == nullptr) return true;
    const bool on_own_path = answered_by_path_[packet->path] > packet->transmission;
    const Instant due =
        packet->overtaken_at +
        (on_own_path ? margin_.on_one_path() : margin_.across_paths(round_trip_.smoothed()));
    if (now < due) {
      loss_deadline_ = std::min(loss_deadline_, due);
      return false;
    }
    land(*packet, State::lost);
    if (packet->sends == hopeless_sends && packet->frame) withdraw_from_size(packet->charge);
    lost_.push(flight.sequence);
    paths_.on_lost(packet->path, now, round_trip_.smoothed());
    if (packet->charge > 0) controller_->on_loss(packet->charge, now);
    return true;
  });
}

void Scoreboard::withdraw(const Flow& flow) {
  for (std::size_t index = 0; index < packets_.size(); ++index) {
    SentPacket& packet = packets_[index];
    if (packet.flow != &flow) continue;
    if (packet.frame) ++counters_.tombstones;
    release_frame(packet);
    packet.flow = nullptr;
  }
}

/// Or they would hold up the whole channel, also with no queue pair left to give them up. To RC
/// this is a loss, which costs it a retry.
void Scoreboard::withdraw_from_size(Bytes charge) {
  for (std::size_t index = 0; index < packets_.size(); ++index) {
    SentPacket& packet = packets_[index];
    if (!packet.frame || packet.charge < charge) continue;
    ++counters_.tombstones;
    release_frame(packet);
  }
}

void Scoreboard::disown(const Flow& flow) {
  for (std::size_t index = 0; index < packets_.size(); ++index) {
    if (packets_[index].flow == &flow) packets_[index].flow = nullptr;
  }
}

bool Scoreboard::is_carrying(const Flow& flow, wire::Psn psn) const {
  // A packet that has arrived may still be waiting for an earlier one of its flow.
  bool pending = false;
  for (std::size_t index = 0; index < packets_.size(); ++index) {
    const SentPacket& packet = packets_[index];
    if (packet.flow != &flow) continue;
    if (packet.state != State::acknowledged) {
      if (!packet.frame) return false;
      pending = true;
    }
    if (pending && packet.psn == psn) return true;
  }
  return false;
}

}  // namespace spindrift::spray
