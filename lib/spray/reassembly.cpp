#include "spray/reassembly.hpp"

#include <array>

namespace spindrift::spray {

Reassembly::Slot& Reassembly::slot(Sequence sequence) {
  while (slots_.size() <= sequence - cumulative_) slots_.push_back({});
  return slots_[sequence - cumulative_];
}

void Reassembly::on_packet(const wire::ChannelPacket& packet, wire::ByteView body,
                           const wire::Packet& frame, bool marked, Instant now) {
  const wire::ChannelHeader& header = packet.header;
  const std::uint32_t ahead = header.sequence.steps_from(wire::ChannelSerial{cumulative_});
  const bool behind = ahead >= wire::ChannelSerial::half;
  if (!behind && ahead >= wire::sequence_span) {
    ++counters_.invalid;
    return;
  }
  owes_cumulative_ = true;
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
    sink_.deliver(body, frame);
    deliver_waiting_after(sequence);
  } else if (!hold(sequence, header.order, body, frame)) {
    return;
  }
  for (; !slots_.empty() && slots_.front().state == Slot::State::delivered; ++cumulative_) {
    slots_.pop_front();
  }
  last_arrival_ = now;
  if (marked && marks_.size() < wire::most_marks) marks_.push_back(header.sequence);
  owes_detail_ = !slots_.empty() || !marks_.empty();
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
    if (waiting.frame) sink_.deliver(waiting.body, waiting.frame);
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
  owes_cumulative_ = false;
}

void Reassembly::write_sack(wire::Packet& packet) {
  std::array<std::uint64_t, wire::sequence_span / 64> words{};
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (slots_[index].state != Slot::State::missing) words[index / 64] |= 1ULL << index % 64;
  }
  wire::append_sack(packet, marks_, std::span{words}.first((slots_.size() + 63) / 64));
  marks_.clear();
  owes_detail_ = false;
}

}  // namespace spindrift::spray
