#include "wire/record.hpp"

#include <utility>

namespace spindrift::wire {
namespace {

constexpr std::uint16_t continuation_flag = 0x8000;
constexpr std::uint16_t offset_mask = 0x0fff;
constexpr std::uint8_t solicited_flag = 0x80;
constexpr std::uint32_t ack_request_flag = 1U << 31;

/// This turns RC's 0x00 into 0xc0, and XRC's 0xa0 into 0xe0.
constexpr std::uint8_t in_channel(std::uint8_t opcode) { return opcode | channel_opcode::rc; }

constexpr std::uint8_t out_of_channel(std::uint8_t opcode) {
  const Service service = opcode < channel_opcode::xrc ? Service::rc : Service::xrc;
  return static_cast<std::uint8_t>(service) | (opcode & 0x1f);
}

}  // namespace

void write_first_record_header(std::uint8_t* body, Qpn destination, const Record& record) {
  write_bth({.opcode = in_channel(record.opcode),
             .solicited = record.solicited,
             .destination = destination,
             .ack_request = record.ack_request,
             .psn = record.psn},
            body);
  Writer out{body + channel_headers_size};
  out.u16(record.payload.size());
  out.u16((record.is_continuation ? continuation_flag : 0U) | record.offset);
}

void write_record_header(std::uint8_t* to, const Record& record) {
  Writer out{to};
  out.u16(record.payload.size());
  out.u8(in_channel(record.opcode));
  out.u8(record.solicited ? solicited_flag : 0);
  out.u32((record.ack_request ? ack_request_flag : 0) | record.psn.value());
}

bool RecordReader::next(Record& record) {
  Reader in{rest_.data()};
  if (std::exchange(is_at_first_, false)) {
    has_failed_ = rest_.size() < first_record_header_size;
    if (has_failed_) return false;
    const std::size_t length = in.u16();
    const std::uint16_t place = in.u16();
    record.solicited = bth_.solicited;
    record.ack_request = bth_.ack_request;
    record.is_continuation = (place & continuation_flag) != 0;
    record.offset = place & offset_mask;
    record.psn = bth_.psn;
    rest_ = rest_.subspan(first_record_header_size);
    return read_body(record, bth_.opcode, length);
  }
  // Zeros fill a packet up to the size of its run.
  if (rest_.size() < record_header_size || rest_[2] == 0) return false;
  const std::size_t length = in.u16();
  const std::uint8_t opcode = in.u8();
  record.solicited = (in.u8() & solicited_flag) != 0;
  const std::uint32_t number = in.u32();
  record.ack_request = (number & ack_request_flag) != 0;
  record.is_continuation = false;
  record.offset = 0;
  record.psn = Psn{number};
  rest_ = rest_.subspan(record_header_size);
  return read_body(record, opcode, length);
}

bool RecordReader::read_body(Record& record, std::uint8_t opcode, std::size_t length) {
  record.opcode = out_of_channel(opcode);
  const OpcodeInfo& info = record.info();
  const std::size_t size = info.extended_size + (length + 3) / 4 * 4;
  const bool is_whole = info.position.first && info.position.last;
  has_failed_ = !carries_rc(opcode) || info.operation == Operation::unknown ||
                size > rest_.size() || (length > 0 ? !info.has_payload : !is_whole) ||
                (info.position.first && (record.offset > 0 || record.is_continuation));
  if (has_failed_) return false;
  record.extended_headers = rest_.data();
  record.payload = rest_.subspan(info.extended_size, length);
  rest_ = rest_.subspan(size);
  return true;
}

}  // namespace spindrift::wire
