#include "wire/segment.hpp"

#include <algorithm>

namespace spindrift::wire {

void read_bth(const std::uint8_t* from, Bth& bth) {
  Reader in{from};
  bth.opcode = in.u8();
  const std::uint8_t flags = in.u8();
  bth.solicited = (flags & 0x80) != 0;
  bth.migrated = (flags & 0x40) != 0;
  bth.pad = flags >> 4 & 3;
  bth.version = flags & 0x0f;
  bth.pkey = in.u16();
  bth.backward_congestion = (in.u8() & 0x40) != 0;
  bth.destination = Qpn{in.u24()};
  bth.ack_request = (in.u8() & 0x80) != 0;
  bth.psn = Psn{in.u24()};
}

void write_bth(const Bth& bth, std::uint8_t* to) {
  Writer out{to};
  out.u8(bth.opcode);
  out.u8((bth.solicited ? 0x80U : 0) | (bth.migrated ? 0x40U : 0) | unsigned{bth.pad} << 4 |
         bth.version);
  out.u16(bth.pkey);
  out.u8(bth.backward_congestion ? 0x40 : 0);
  out.u24(static_cast<std::uint32_t>(bth.destination));
  out.u32((bth.ack_request ? 1U << 31 : 0) | bth.psn.value());
}

bool read_past_bth(Segment& segment, ByteView rest) {
  const OpcodeInfo& info = segment.info();
  const std::size_t framing = info.extended_size + std::size_t{segment.bth.pad};
  if (info.operation == Operation::unknown || rest.size() < framing || rest.size() % 4 != 0 ||
      (!info.has_payload && rest.size() != info.extended_size)) {
    return false;
  }
  segment.payload = rest.subspan(info.extended_size, rest.size() - framing);
  read_extended_headers(segment, info, rest.data());
  return true;
}

void read_extended_headers(Headers& headers, const OpcodeInfo& info, const std::uint8_t* from) {
  Reader in{from};
  if (info.has_deth) {
    headers.qkey = in.u32();
    in.skip(1);
    headers.source = Qpn{in.u24()};
  }
  if (info.has_xrceth) {
    in.skip(1);
    headers.srq = Srqn{in.u24()};
  }
  if (info.has_reth || info.has_atomic_eth) {
    headers.address = in.u64();
    headers.rkey = in.u32();
  }
  if (info.has_reth) headers.length = in.u32();
  if (info.has_atomic_eth) {
    headers.swap_or_add = in.u64();
    headers.compare = in.u64();
  }
  if (info.has_aeth) {
    headers.syndrome.bits = in.u8();
    headers.msn = Msn{in.u24()};
  }
  if (info.has_atomic_result) headers.atomic_result = in.u64();
  if (info.immediate_kind != ImmediateKind::none) headers.immediate = in.u32();
}

std::optional<Segment> parse_segment(const Bth& bth, ByteView rest) {
  std::optional<Segment> segment{std::in_place};
  segment->bth = bth;
  if (!read_past_bth(*segment, rest)) segment.reset();
  return segment;
}

void write_extended_headers(const Headers& headers, const OpcodeInfo& info, std::uint8_t* to) {
  Writer out{to};
  if (info.has_deth) {
    out.u32(headers.qkey);
    out.u32(static_cast<std::uint32_t>(headers.source));
  }
  if (info.has_xrceth) out.u32(static_cast<std::uint32_t>(headers.srq));
  if (info.has_reth || info.has_atomic_eth) {
    out.u64(headers.address);
    out.u32(headers.rkey);
  }
  if (info.has_reth) out.u32(headers.length);
  if (info.has_atomic_eth) {
    out.u64(headers.swap_or_add);
    out.u64(headers.compare);
  }
  if (info.has_aeth) {
    out.u8(headers.syndrome.bits);
    out.u24(headers.msn.value());
  }
  if (info.has_atomic_result) out.u64(headers.atomic_result);
  if (info.immediate_kind != ImmediateKind::none) out.u32(headers.immediate);
}

void wrap_payload(Packet& packet, const Headers& headers) {
  const std::size_t pad = -packet.size() & 3;
  if (pad > 0) Writer{packet.append(pad).data()}.u32(0);  // The ICRC's room takes the excess.
  const OpcodeInfo& info = describe(headers.bth.opcode);
  write_extended_headers(headers, info, packet.prepend(info.extended_size));
  std::uint8_t* bth = packet.prepend(bth_size);
  write_bth(headers.bth, bth);
  bth[1] = static_cast<std::uint8_t>((bth[1] & ~0x30U) | pad << 4);
}

void write_congestion_notice(Packet& packet, Qpn destination) {
  constexpr std::size_t reserved = 16;
  std::ranges::fill(packet.append(reserved), 0);
  write_bth({.opcode = congestion_notice, .backward_congestion = true, .destination = destination},
            packet.prepend(bth_size));
}

}  // namespace spindrift::wire
