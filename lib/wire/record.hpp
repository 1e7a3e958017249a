// A channel's packets carry RC and XRC in records. See doc/protocol.md.
//
// A packet holds records of one flow. A record is a stretch of one message, which may begin and end
// anywhere: it is not tied to RC's MTU, though its PSN still counts in those units.
#pragma once

#include <cstddef>
#include <cstdint>

#include "wire/channel_header.hpp"

namespace spindrift::wire {

/// A packet's first record has the rest of its header in the BTH.
inline constexpr std::size_t first_record_header_size = 4;
inline constexpr std::size_t record_header_size = 8;

struct Record {
  std::uint8_t opcode = 0;  // This is RC's or XRC's own opcode.
  bool solicited = false;
  bool ack_request = false;
  /// Its payload follows straight on from that of the packet with the sequence number before.
  bool is_continuation = false;
  std::uint16_t offset = 0;  // Its first byte lies here within its PSN.
  Psn psn{};
  const std::uint8_t* extended_headers = nullptr;
  ByteView payload{};

  const OpcodeInfo& info() const { return describe(opcode); }
};

/// Writes the BTH of the packet at `body`, and the header of its first record. The record's
/// payload gives only the length.
void write_first_record_header(std::uint8_t* body, Qpn destination, const Record& record);
void write_record_header(std::uint8_t* to, const Record& record);

class RecordReader {
 public:
  /// The packet must carry RC or XRC.
  explicit RecordReader(const ChannelPacket& packet) : bth_(packet.bth), rest_(packet.rest()) {}

  /// Returns false at the end of the packet, or at a record that is malformed.
  bool next(Record& record);
  bool has_failed() const { return has_failed_; }

 private:
  bool read_body(Record& record, std::uint8_t opcode, std::size_t length);

  const Bth& bth_;
  ByteView rest_;
  bool is_at_first_ = true;
  bool has_failed_ = false;
};

}  // namespace spindrift::wire
