#include "wire/greeting.hpp"

#include "wire/mad.hpp"

namespace spindrift::wire {
namespace {

/// A greeting has base version 1, vendor class 0x0e, class version 1 and the method Send, which
/// nobody answers.
constexpr MadType greeting_type{0x010e0103};
/// It spells "SPINDRFT". The vendor classes below 0x10 carry no OUI, so this tells us from other
/// users.
constexpr std::uint64_t signature = 0x5350494e44524654;
constexpr std::uint8_t telemetry_feature = 0x01;
constexpr std::uint8_t srd_feature = 0x02;
constexpr std::uint8_t runs_feature = 0x04;

}  // namespace

void write_greeting(Packet& packet, const Greeting& greeting) {
  Writer out{write_mad(packet, greeting_type).data() + mad_header_size};
  out.u64(signature);
  out.u8(static_cast<std::uint8_t>(greeting.kind));
  out.u8(greeting.oldest_version);
  out.u8(greeting.newest_version);
  out.u8(greeting.traffic_class);
  out.u16(greeting.frame_limit);
  out.u16(static_cast<std::uint16_t>(greeting.channel));
  out.u32(greeting.nonce);
  out.u32(greeting.echoed_nonce);
  out.u8(greeting.core_bits);
  out.u8(greeting.source_core);
  out.u8(greeting.destination_core);
  out.u8((greeting.returns_telemetry ? telemetry_feature : 0U) |
         (greeting.takes_srd ? srd_feature : 0U) | (greeting.takes_runs ? runs_feature : 0U));
  out.u16(static_cast<std::uint64_t>(greeting.max_ack_delay / 1us));
}

std::optional<Greeting> parse_greeting(const Segment& segment) {
  if (!holds_mad(segment, greeting_type)) return {};
  Reader in{segment.payload.data() + mad_header_size};
  if (in.u64() != signature) return {};
  Greeting greeting;
  greeting.kind = static_cast<Greeting::Kind>(in.u8());
  greeting.oldest_version = in.u8();
  greeting.newest_version = in.u8();
  greeting.traffic_class = in.u8();
  greeting.frame_limit = in.u16();
  greeting.channel = ChannelId{in.u16()};
  greeting.nonce = in.u32();
  greeting.echoed_nonce = in.u32();
  greeting.core_bits = in.u8();
  greeting.source_core = in.u8();
  greeting.destination_core = in.u8();
  const std::uint8_t features = in.u8();
  greeting.returns_telemetry = (features & telemetry_feature) != 0;
  greeting.takes_srd = (features & srd_feature) != 0;
  greeting.takes_runs = (features & runs_feature) != 0;
  greeting.max_ack_delay = in.u16() * 1us;
  if (greeting.kind != Greeting::Kind::hello && greeting.kind != Greeting::Kind::welcome) return {};
  return greeting;
}

}  // namespace spindrift::wire
