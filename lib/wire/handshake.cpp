#include "wire/handshake.hpp"

#include "wire/channel_header.hpp"

namespace spindrift::wire {
namespace {

constexpr std::uint8_t version = 1;
constexpr std::size_t headers_size = bth_size + 20;

constexpr std::size_t size_before_mac(std::size_t data) {
  return headers_size + (data + 3) / 4 * 4;
}

}  // namespace

std::string to_string(KeyId id) {
  std::string digits;
  for (int shift = 28; shift >= 0; shift -= 4)
    digits += "0123456789abcdef"[static_cast<std::uint32_t>(id) >> shift & 0xf];
  return digits;
}

bool is_handshake(ByteView body) {
  return body[0] == channel_opcode::handshake && body.size() >= headers_size + sizeof(Mac) &&
         body.size() <= size_before_mac(HandshakeMessage::max_data) + sizeof(Mac);
}

std::optional<HandshakeMessage> HandshakeMessage::parse(ByteView body) {
  if (body.empty() || !is_handshake(body)) return {};
  Reader in{&body[bth_size]};
  if (in.u8() != version) return {};
  HandshakeMessage message{.kind = Kind{in.u8()}, .traffic_class = in.u8()};
  in.skip(1);
  message.key = KeyId{in.u32()};
  message.initiator = KeyEpochId{in.u32()};
  message.responder = KeyEpochId{in.u32()};
  const std::size_t size = in.u16();
  if (message.kind < Kind::offer || message.kind > Kind::keyless ||
      (message.traffic_class & ecn_mask) != 0 ||
      body.size() != size_before_mac(size) + sizeof(Mac)) {
    return {};
  }
  const ByteView data = body.subspan(headers_size, size);
  message.data.assign(data.begin(), data.end());
  return message;
}

std::vector<std::uint8_t> HandshakeMessage::encode() const {
  std::vector<std::uint8_t> body(size_before_mac(data.size()));
  write_bth({.opcode = channel_opcode::handshake}, body.data());
  Writer out{&body[bth_size]};
  out.u8(version);
  out.u8(static_cast<std::uint8_t>(kind));
  out.u8(traffic_class);
  out.u8(0);
  out.u32(static_cast<std::uint32_t>(key));
  out.u32(static_cast<std::uint32_t>(initiator));
  out.u32(static_cast<std::uint32_t>(responder));
  out.u16(data.size());
  out.u16(0);
  out.bytes(data);
  return body;
}

}  // namespace spindrift::wire
