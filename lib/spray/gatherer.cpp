#include "spray/gatherer.hpp"

#include "spray/context.hpp"

namespace spindrift::spray {

bool Gatherer::add(Channel& channel, const wire::ChannelPacket& packet, const wire::Packet& frame) {
  wire::RecordReader reader{packet};
  for (wire::Record record; reader.next(record);) {
    if (!is_continued_by(channel, packet, record)) {
      flush();
      begin(packet, record);
      if (stretch_.info.position.last) {
        // Nothing can follow it, so the caller's reference to the frame is enough.
        pieces_[0] = wire::Piece::of(record.payload);
        stretch_.size = pieces_[0].size;
        stretch_.pieces = std::span{pieces_}.first(1);
        stretch_.buffers = {&frame, 1};
        host_.deliver(channel, stretch_, source_);
        continue;
      }
      channel_ = &channel;
    }
    append(record, frame);
    next_ = packet.header.sequence + 1;
    if (stretch_.info.position.last || piece_count_ == pieces_.size()) flush();
  }
  return !reader.has_failed();
}

/// A record with an immediate stays by itself, since it may find no receive and be refused.
bool Gatherer::is_continued_by(const Channel& channel, const wire::ChannelPacket& packet,
                               const wire::Record& record) const {
  return channel_ == &channel && record.is_continuation && packet.header.sequence == next_ &&
         packet.bth.destination == stretch_.bth.destination && packet.header.source == source_ &&
         record.info().operation == stretch_.info.operation &&
         record.info().immediate_kind == wire::ImmediateKind::none;
}

void Gatherer::begin(const wire::ChannelPacket& packet, const wire::Record& record) {
  source_ = packet.header.source;
  stretch_.info = record.info();
  stretch_.bth.opcode = record.opcode;
  stretch_.bth.solicited = record.solicited;
  stretch_.bth.destination = packet.bth.destination;
  stretch_.bth.ack_request = record.ack_request;
  stretch_.bth.psn = record.psn;
  stretch_.srq = {};
  stretch_.immediate = 0;
  stretch_.offset = record.offset;
  stretch_.size = 0;
  wire::read_extended_headers(stretch_, record.info(), record.extended_headers);
}

void Gatherer::append(const wire::Record& record, const wire::Packet& frame) {
  pieces_[piece_count_++] = wire::Piece::of(record.payload);
  if (buffer_count_ == 0 || &buffers_[buffer_count_ - 1].buffer() != &frame.buffer())
    buffers_[buffer_count_++] = frame;
  stretch_.size += static_cast<std::uint32_t>(record.payload.size());
  stretch_.info.position.last = record.info().position.last;
  stretch_.bth.solicited = record.solicited;
  stretch_.bth.ack_request |= record.ack_request;
}

void Gatherer::flush() {
  if (channel_ == nullptr) return;
  stretch_.pieces = std::span{pieces_}.first(std::exchange(piece_count_, 0));
  const auto buffers = std::span{buffers_}.first(std::exchange(buffer_count_, 0));
  stretch_.buffers = buffers;
  host_.deliver(*std::exchange(channel_, nullptr), stretch_, source_);
  for (wire::Packet& buffer : buffers) buffer = {};
}

}  // namespace spindrift::spray
