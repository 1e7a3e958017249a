// These are SRD's packets, as doc/protocol.md specifies them. They travel only in channels.
#pragma once

#include <algorithm>
#include <optional>

#include "wire/channel_header.hpp"

namespace spindrift::wire {

/// This is the requester's name for a message. It goes where RC has its PSN.
using MessageId = Psn;

enum class SrdKind : std::uint8_t {
  send,
  send_with_immediate,
  write,
  /// It has the whole message, or no payload and word that all of it is stored.
  write_with_immediate,
  read,
  data,
  answers,
};

inline constexpr std::size_t srd_header_size = 24;
/// A SEND has no R_Key and no address.
inline constexpr std::size_t srd_send_header_size = 12;
/// A READ packet asks for this much of its message, or for the rest.
inline constexpr std::uint32_t srd_read_size = 64 << 10;

struct SrdHeaders {
  SrdKind kind = SrdKind::send;
  Qpn destination{};
  MessageId message{};
  bool solicited = false;
  std::uint32_t qkey = 0;
  std::uint32_t rkey = 0;
  std::uint64_t address = 0;  // This packet's first byte goes here.
  std::uint32_t length = 0;   // The whole message has this length.
  std::uint32_t offset = 0;   // This packet starts here in the message.
  std::uint32_t immediate = 0;

  bool has_immediate() const {
    return kind == SrdKind::send_with_immediate || kind == SrdKind::write_with_immediate;
  }
  bool is_send() const { return kind == SrdKind::send || kind == SrdKind::send_with_immediate; }
  std::size_t header_size() const { return is_send() ? srd_send_header_size : srd_header_size; }
  bool is_request() const { return kind <= SrdKind::read; }
  std::uint32_t read_size() const { return std::min(length - offset, srd_read_size); }
};

struct SrdPacket : SrdHeaders {
  Qpn source{};
  ByteView payload;
};

/// Answers count a message off in bytes, and a packet without any counts as one.
constexpr std::uint32_t srd_amount(std::size_t size) {
  return static_cast<std::uint32_t>(std::max<std::size_t>(size, 1));
}

/// Gives nothing for an unknown kind, or lengths that do not add up.
std::optional<SrdPacket> parse_srd(const ChannelPacket& packet);
/// Pads the payload that `packet` holds and puts the headers in front of it.
void wrap_srd(Packet& packet, const SrdHeaders& headers);

enum class SrdStatus : std::uint8_t {
  done = 0,
  no_qp = 1,
  no_access = 2,
  receive_too_short = 3,
  receive_unusable = 4,
  no_receive = 0x20,  // The code of an RNR timer is added to it.
};

struct SrdAnswer {
  static constexpr std::size_t size = 8;
  /// So many answers fit the smallest MTU.
  static constexpr std::size_t max_in_a_packet = 32;

  MessageId message{};
  SrdStatus status = SrdStatus::done;
  std::uint32_t amount = 0;

  static SrdStatus not_ready(std::uint8_t rnr_timer) {
    return static_cast<SrdStatus>(static_cast<unsigned>(SrdStatus::no_receive) | rnr_timer);
  }
  std::optional<std::uint8_t> rnr_timer() const;

  static SrdAnswer read(const std::uint8_t* from);
  void append_to(Packet& packet) const;
};

}  // namespace spindrift::wire
