#include "spray/reassembly.hpp"

#include <algorithm>
#include <array>

namespace spindrift::spray {
namespace {

/// Long enough for an application's answer, and too short to set off the sender's probe.
constexpr Duration longest_sack_delay = 3us;
constexpr std::uint64_t most_unacknowledged = 16;

}  // namespace

Reassembly::Slot& Reassembly::slot(Sequence sequence) {
  while (slots_.size() <= sequence - cumulative_) slots_.push_back({});
  return slots_[sequence - cumulative_];
}

void Reassembly::on_packet(const wire::ChannelPacket& packet, const wire::Packet& frame,
                           bool marked, Instant now) {
  const wire::ChannelHeader& header = packet.header;
  const std::uint32_t ahead = header.sequence.steps_from(wire::ChannelSerial{cumulative_});
  const bool behind = ahead >= wire::ChannelSerial::half;
  if (!behind && ahead >= wire::sequence_span) {
    ++counters_.invalid;
    return;
  }
  if (ahead == 0 && slots_.empty() && !marked) return on_next_packet(packet, frame, now);
  if (marked) ++counters_.ecn_marked;
  cumulative_due_ = now;
  const Sequence sequence = cumulative_ + ahead;
  if (behind || slot(sequence).state != Slot::State::missing) {
    ++counters_.duplicates;
    if (header.resent) ++needless_;
    owes_detail_ |= !slots_.empty();
    return;
  }

  const bool in_turn = header.order == 0 || header.order > ahead ||
                       slot(sequence - header.order).state == Slot::State::delivered;
  if (in_turn) {
    slot(sequence).state = Slot::State::delivered;
    sink_.deliver(packet, frame);
    deliver_waiting_after(sequence);
  } else if (!hold(sequence, header.order, packet.body, frame)) {
    return;
  }
  for (; !slots_.empty() && slots_.front().state == Slot::State::delivered; ++cumulative_) {
    slots_.pop_front();
  }
  last_arrival_ = now;
  if (marked && marks_.size() < wire::most_marks) marks_.push_back(header.sequence);
  owes_detail_ = !slots_.empty() || !marks_.empty();
}

/// The usual case, which needs no slot and whose acknowledgement is in no hurry.
void Reassembly::on_next_packet(const wire::ChannelPacket& packet, const wire::Packet& frame,
                                Instant now) {
  ++cumulative_;
  last_arrival_ = now;
  const bool can_wait = cumulative_ - reported_ < most_unacknowledged && !packet.header.resent;
  cumulative_due_ = std::min(cumulative_due_, can_wait ? now + longest_sack_delay : now);
  sink_.deliver(packet, frame);
}

bool Reassembly::hold(Sequence sequence, std::uint16_t order, wire::ByteView body,
                      const wire::Packet& frame) {
  Slot& predecessor = slot(sequence - order);
  if (predecessor.successor != 0) {  // a flow is a chain, not a tree
    ++counters_.invalid;
    return false;
  }
  if (early_.room() == 0) {
    ++counters_.early_dropped;
    return false;
  }
  early_.take();
  ++counters_.early;
  predecessor.successor = order;
  Slot& early = slot(sequence);
  early.frame = frame;
  early.body = body;
  early.state = Slot::State::waiting;
  return true;
}

void Reassembly::deliver_waiting_after(Sequence sequence) {
  while (const std::uint16_t step = slot(sequence).successor) {
    sequence = sequence + step;
    Slot& waiting = slot(sequence);
    waiting.state = Slot::State::delivered;
    if (waiting.frame) sink_.deliver(*wire::parse_channel_packet(waiting.body), waiting.frame);
    release(waiting);
  }
}

void Reassembly::release(Slot& slot) {
  if (!slot.frame) return;
  slot.frame = {};
  early_.give_back();
}

void Reassembly::void_for(wire::Qpn destination) {
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    Slot& waiting = slots_[index];
    if (waiting.frame && wire::read_bth(waiting.body.data()).destination == destination) {
      release(waiting);
    }
  }
}

void Reassembly::piggyback(wire::ChannelHeader& header, Instant now) {
  // A packet is not acknowledged ahead of its mark, which only a SACK can carry.
  if (marks_.empty()) reported_ = cumulative_;
  header.cumulative = wire::ChannelSerial{reported_};
  header.ack_delay = now - last_arrival_;
  header.needless = needless_;
  cumulative_due_ = never;
}

void Reassembly::write_sack(wire::Packet& packet) {
  std::array<std::uint64_t, wire::sequence_span / 64> room;
  const auto words = std::span{room}.first((slots_.size() + 63) / 64);
  std::ranges::fill(words, 0);
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (slots_[index].state != Slot::State::missing) words[index / 64] |= 1ULL << index % 64;
  }
  wire::append_sack(packet, marks_, words);
  marks_.clear();
  owes_detail_ = false;
}

}  // namespace spindrift::spray
