#include "wire/telemetry.hpp"

#include <algorithm>
#include <array>

namespace spindrift::wire {
namespace {

/// Its first byte is a reserved channel opcode, so the frame is steered as a channel's is.
constexpr std::uint64_t probe_marker = 0xfb53504e494e5431;
constexpr std::uint8_t shim_of_md = 0x10;
constexpr std::uint8_t md_version = 0x20;
constexpr std::uint8_t hops_exceeded = 0x04;
/// The instructions ask for the node, the interfaces, the queue and the egress time. They name our
/// domain, its four fields and the source's claim.
constexpr std::uint64_t md_instructions = 0xd400'5350'f800'0000;

// These offsets count from the marker.
constexpr std::size_t length_at = 9;
constexpr std::size_t md_header_at = 12;
constexpr std::size_t hops_left_at = 15;
constexpr std::size_t records_at = 24;
constexpr std::size_t claim_size = 12;
/// A probe is small, and a switch has to find room in its buffer for one more record.
constexpr std::size_t max_probe = 1024;

constexpr std::uint32_t invalid_word = 0xffffffff;
constexpr std::uint32_t invalid_queue = 0xffffff;

/// All ones would mean "invalid".
std::uint32_t saturated(double value, std::uint32_t invalid = invalid_word) {
  return static_cast<std::uint32_t>(std::clamp(value + 0.5, 0.0, invalid - 1.0));
}
std::uint32_t kilobits(BitRate rate) { return saturated(rate.bits_per_second() / 1e3); }
BitRate from_kilobits(std::uint32_t count) { return BitRate{count * 1e3}; }

std::size_t telemetry_size(const std::uint8_t* marker) {
  return md_header_at + std::size_t{4} * marker[length_at];
}

}  // namespace

std::optional<Hop> read_hop(const std::uint8_t* record) {
  Reader in{record};
  Hop hop;
  hop.link.node = in.u32();
  in.skip(2);
  hop.link.port = in.u16();
  in.skip(1);
  hop.queue = in.u24();
  const std::uint64_t time = in.u64();
  hop.time = Duration{time};
  hop.bytes_sent = in.u32();
  const std::uint32_t rate = in.u32();
  hop.rate = from_kilobits(rate);
  if (rate == 0 || rate == invalid_word || hop.queue == invalid_queue || time >> 63 != 0) return {};
  // A switch that keeps no sums still serves HPCC.
  if (const std::uint32_t guarantees = in.u32(); guarantees != invalid_word) {
    hop.guarantees = from_kilobits(guarantees);
    hop.windows = in.u32();
  }
  return hop;
}

std::optional<Telemetry> find_telemetry(const Frame& frame) {
  const ByteView body = frame.body;
  if (body.size() < records_at + claim_size || body.size() > max_probe) return {};
  Reader in{body.data()};
  if (in.u64() != probe_marker || (in.u32() >> 24 & 0xf0) != shim_of_md) return {};
  const std::uint32_t header = in.u32();
  if ((header >> 24 & 0xf0) != md_version || (header >> 8 & 0x1f) != hop_record_size / 4 ||
      in.u64() >> 16 != md_instructions >> 16) {
    return {};
  }
  const std::size_t size = telemetry_size(body.data());
  if (size < records_at + claim_size || size > body.size()) return {};
  const ByteView records = body.subspan(records_at, size - records_at - claim_size);
  if (records.size() % hop_record_size != 0 || records.size() > max_hops * hop_record_size)
    return {};
  Reader claim{&body[size - claim_size]};
  return Telemetry{{claim.u32(), from_kilobits(claim.u32()), claim.u32()}, records};
}

Packet with_telemetry(PacketPool& pool, ByteView bare_frame, const Claim& claim) {
  std::array<std::uint8_t, records_at + claim_size> added{};
  Writer out{added.data()};
  out.u64(probe_marker);
  out.u8(shim_of_md);
  out.u8((added.size() - md_header_at) / 4);
  out.u16(0);
  out.u8(md_version);
  out.u16(hop_record_size / 4);
  out.u8(max_hops);
  out.u64(md_instructions);
  out.u32(claim.id);
  out.u32(kilobits(claim.guarantee));
  out.u32(saturated(static_cast<double>(claim.window)));
  return splice_body(pool, bare_frame, 0, 0, added);
}

Packet with_hop(PacketPool& pool, ByteView frame, const Hop& hop) {
  std::array<std::uint8_t, hop_record_size> record{};
  Writer out{record.data()};
  out.u32(hop.link.node);
  out.u16(0xffff);  // The ingress interface is not given.
  out.u16(hop.link.port);
  out.u32(saturated(static_cast<double>(hop.queue), invalid_queue));
  out.u64(static_cast<std::uint64_t>(hop.time.count()));
  out.u32(hop.bytes_sent);
  out.u32(kilobits(hop.rate));
  out.u32(kilobits(hop.guarantees));
  out.u32(saturated(static_cast<double>(hop.windows)));

  const std::size_t marker_at = body_offset(frame.data());
  const bool has_room = frame[marker_at + hops_left_at] > 0;
  Packet copy = splice_body(pool, frame, records_at, 0, has_room ? ByteView{record} : ByteView{});
  if (!copy) return copy;
  std::uint8_t* marker = copy.data() + marker_at;
  if (has_room) {
    marker[length_at] += hop_record_size / 4;
    --marker[hops_left_at];
  } else {
    marker[md_header_at] |= hops_exceeded;
  }
  return copy;
}

Packet without_telemetry(PacketPool& pool, ByteView frame) {
  return splice_body(pool, frame, 0, telemetry_size(&frame[body_offset(frame.data())]), {});
}

}  // namespace spindrift::wire
