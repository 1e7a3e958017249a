// A segment is the InfiniBand part of a packet: the BTH, the extended headers and the payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/sequence.hpp"
#include "wire/bytes.hpp"
#include "wire/opcode.hpp"
#include "wire/packet.hpp"

namespace spindrift::wire {

using Psn = Serial<24>;
using Msn = Serial<24>;
enum class Qpn : std::uint32_t {};
/// This is the number of an XRC shared receive queue.
enum class Srqn : std::uint32_t {};

inline constexpr Qpn multicast_qp{0xffffff};

inline constexpr std::size_t bth_size = 12;
/// Extended headers add at most a RETH and an immediate to a full payload.
inline constexpr std::size_t max_payload_headers = 20;
inline constexpr std::size_t xrceth_size = 4;
inline constexpr std::uint16_t default_pkey = 0xffff;

struct Bth {
  std::uint8_t opcode = 0;
  bool solicited = false;
  bool migrated = false;
  std::uint8_t pad = 0;
  std::uint8_t version = 0;
  std::uint16_t pkey = default_pkey;
  bool backward_congestion = false;
  Qpn destination{};
  bool ack_request = false;
  Psn psn{};

  /// Full and limited members of the default partition may both talk to us.
  bool is_acceptable() const { return version == 0 && (pkey | 0x8000) == default_pkey; }
};

/// Reads in place, because copying fields that were just stored one by one stalls the processor.
void read_bth(const std::uint8_t* from, Bth& bth);
inline Bth read_bth(const std::uint8_t* from) {
  Bth bth;
  read_bth(from, bth);
  return bth;
}
void write_bth(const Bth& bth, std::uint8_t* to);

enum class NakCode : std::uint8_t { sequence, invalid_request, remote_access, remote_operation };

/// The syndrome is the first byte of an AETH.
struct Syndrome {
  enum class Kind : std::uint8_t { ack = 0, rnr = 1, reserved = 2, nak = 3 };

  std::uint8_t bits = 0x1f;  // This is an ACK with no credit count.

  static Syndrome rnr(std::uint8_t timer) { return {static_cast<std::uint8_t>(0x20 | timer)}; }
  static Syndrome nak(NakCode code) {
    return {static_cast<std::uint8_t>(0x60 | static_cast<std::uint8_t>(code))};
  }
  Kind kind() const { return static_cast<Kind>(bits >> 5 & 3); }
  std::uint8_t detail() const { return bits & 0x1f; }
};

/// The opcode says which of the extended fields count.
struct Headers {
  Bth bth{};
  // The DETH has these.
  std::uint32_t qkey = 0;
  Qpn source{};
  // The XRCETH has this.
  Srqn srq{};
  // The RETH and the AtomicETH have these.
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
  std::uint32_t length = 0;
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;
  // The AETH and the AtomicAckETH have these.
  Syndrome syndrome{};
  Msn msn{};
  std::uint64_t atomic_result = 0;
  // This is the ImmDt, or the IETH.
  std::uint32_t immediate = 0;
};

struct Segment : Headers {
  ByteView payload;

  const OpcodeInfo& info() const { return describe(bth.opcode); }
};

/// `rest` runs from the extended headers through the pad. Gives nothing for an unknown opcode or
/// lengths that do not add up.
std::optional<Segment> parse_segment(const Bth& bth, ByteView rest);
/// Does the same, into a segment that has its BTH.
bool read_past_bth(Segment& segment, ByteView rest);

// These two move the `info.extended_size` bytes that follow a BTH.
void read_extended_headers(Headers& headers, const OpcodeInfo& info, const std::uint8_t* from);
void write_extended_headers(const Headers& headers, const OpcodeInfo& info, std::uint8_t* to);

/// Pads the payload that `packet` holds and puts the headers in front of it.
void wrap_payload(Packet& packet, const Headers& headers);

/// Fills an empty packet with a CNP, which tells a queue pair that its packets arrive marked.
void write_congestion_notice(Packet& packet, Qpn destination);

}  // namespace spindrift::wire
