#include "wire/srd.hpp"

#include "base/limits.hpp"

namespace spindrift::wire {
namespace {

/// The kind goes in the byte of the BTH that has RC's AckReq.
constexpr std::size_t kind_offset = 8;

bool lengths_add_up(const SrdPacket& packet) {
  const std::size_t size = packet.payload.size();
  if (packet.length > limits::message_size || packet.offset > packet.length) return false;
  const std::uint32_t rest = packet.length - packet.offset;
  const bool is_past_the_end = rest == 0 && packet.length > 0;
  switch (packet.kind) {
    case SrdKind::write_with_immediate: return size == packet.length || size == 0;
    case SrdKind::read: return size == 0 && !is_past_the_end;
    case SrdKind::write:
    case SrdKind::data: return size <= rest && (size > 0 || packet.length == 0);
    default: return size == packet.length;
  }
}

}  // namespace

std::optional<SrdPacket> parse_srd(const ChannelPacket& packet) {
  const ByteView rest = packet.rest();
  SrdPacket parsed{{.kind = static_cast<SrdKind>(packet.body[kind_offset]),
                    .destination = packet.bth.destination,
                    .message = packet.bth.psn,
                    .solicited = packet.bth.solicited},
                   packet.header.source,
                   rest};
  if (parsed.kind == SrdKind::answers) {
    return rest.size() % SrdAnswer::size == 0 ? std::optional{parsed} : std::nullopt;
  }
  const std::size_t framing = parsed.header_size() + packet.bth.pad;
  if (parsed.kind > SrdKind::answers || rest.size() < framing || rest.size() % 4 != 0) return {};
  Reader in{rest.data()};
  parsed.qkey = in.u32();
  if (!parsed.is_send()) {
    parsed.rkey = in.u32();
    parsed.address = in.u64();
  }
  parsed.length = in.u32();
  (parsed.has_immediate() ? parsed.immediate : parsed.offset) = in.u32();
  parsed.payload = rest.subspan(parsed.header_size(), rest.size() - framing);
  return lengths_add_up(parsed) ? std::optional{parsed} : std::nullopt;
}

void wrap_srd(Packet& packet, const SrdHeaders& headers) {
  const std::size_t pad = -packet.size() & 3;
  std::ranges::fill(packet.append(pad), 0);
  if (headers.kind != SrdKind::answers) {
    Writer out{packet.prepend(headers.header_size())};
    out.u32(headers.qkey);
    if (!headers.is_send()) {
      out.u32(headers.rkey);
      out.u64(headers.address);
    }
    out.u32(headers.length);
    out.u32(headers.has_immediate() ? headers.immediate : headers.offset);
  }
  std::uint8_t* bth = packet.prepend(bth_size);
  write_bth({.opcode = channel_opcode::srd,
             .solicited = headers.solicited,
             .pad = static_cast<std::uint8_t>(pad),
             .destination = headers.destination,
             .psn = headers.message},
            bth);
  bth[kind_offset] = static_cast<std::uint8_t>(headers.kind);
}

std::optional<std::uint8_t> SrdAnswer::rnr_timer() const {
  constexpr unsigned timer_mask = 0x1f;
  const auto bits = static_cast<unsigned>(status);
  if ((bits & ~timer_mask) != static_cast<unsigned>(SrdStatus::no_receive)) return {};
  return bits & timer_mask;
}

SrdAnswer SrdAnswer::read(const std::uint8_t* from) {
  Reader in{from};
  return {MessageId{in.u24()}, static_cast<SrdStatus>(in.u8()), in.u32()};
}

void SrdAnswer::append_to(Packet& packet) const {
  Writer out{packet.append(size).data()};
  out.u24(message.value());
  out.u8(static_cast<std::uint8_t>(status));
  out.u32(amount);
}

}  // namespace spindrift::wire
