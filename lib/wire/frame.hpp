// The outside of a RoCEv2 frame: Ethernet, IP and UDP in front, the ICRC behind.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "wire/address.hpp"
#include "wire/bytes.hpp"
#include "wire/packet.hpp"

namespace spindrift::wire {

inline constexpr std::uint16_t roce_port = 4791;
inline constexpr std::size_t ethernet_header_size = 14;
/// RoCEv2 takes source ports from 0xC000 up.
inline constexpr std::uint16_t first_source_port = 0xc000;

constexpr std::uint16_t source_port_from(std::uint64_t random_bits) {
  return first_source_port | static_cast<std::uint16_t>(random_bits);
}

inline constexpr std::uint8_t ecn_mask = 0b11;
inline constexpr std::uint8_t ecn_capable = 0b10;
inline constexpr std::uint8_t ecn_marked = 0b11;

struct Envelope {
  MacAddress destination_mac{};
  MacAddress source_mac{};
  IpAddress source{};
  IpAddress destination{};
  std::uint8_t traffic_class = 0;  // DSCP and ECN
  std::uint8_t hop_limit = 64;
  std::uint32_t flow_label = 0;      // IPv6 only
  std::uint16_t identification = 0;  // IPv4 only
  std::uint16_t source_port = 0;

  bool is_marked() const { return (traffic_class & ecn_mask) == ecn_marked; }
};

struct Frame {
  Envelope envelope;
  ByteView ip_packet;  // through the ICRC, without Ethernet's padding
  ByteView body;       // from the BTH through the pad

  bool has_valid_icrc() const;
  ByteView ip_header() const;
};

/// Gives nothing unless the bytes are a well-formed RoCEv2 frame. Leaves the ICRC unchecked.
std::optional<Frame> parse_frame(ByteView bytes);

/// Sets Congestion Experienced in a well-formed frame, as a switch does.
void mark_congestion(std::uint8_t* frame);

/// The headers of one route, built once and stamped on each packet.
class FrameTemplate {
 public:
  FrameTemplate() = default;
  explicit FrameTemplate(const Envelope& envelope);

  /// Turns a body, from the BTH through the pad, into a frame.
  void seal(Packet& packet, std::uint16_t source_port) const;
  /// The body of a frame that this template sealed.
  ByteView body_of(const Packet& frame) const;
  /// What seal() adds, not counting Ethernet's header.
  std::size_t ip_overhead() const;

 private:
  std::array<std::uint8_t, 62> headers_{};
  std::uint8_t size_ = 0;
};

}  // namespace spindrift::wire
