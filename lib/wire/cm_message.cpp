#include "wire/cm_message.hpp"

#include <algorithm>
#include <type_traits>

#include "wire/mad.hpp"

namespace spindrift::wire {
namespace {

/// A CM MAD has base version 1, the CM's class, class version 2 and the method Send.
constexpr MadType cm_type{0x01070203};
constexpr std::size_t transaction_offset = 8;

/// This says where a field starts after the MAD's header, as the specification's tables give it.
struct At {
  std::size_t byte;
  std::size_t bit = 0;

  std::size_t bit_in_mad() const { return 8 * (mad_header_size + byte) + bit; }
};

/// Calls `field(value, start, width)` for each field of the message, for reading and writing alike.
void for_each_field(auto& message, auto&& field) {
  const auto gid = [&](auto& address, std::size_t byte) {
    for (auto& each : address.bytes) field(each, At{byte++}, 8);
  };
  field(message.local_id, At{0}, 32);
  if (message.kind != CmKind::request && message.kind < CmKind::datagram_request) {
    field(message.remote_id, At{4}, 32);
  }
  switch (message.kind) {
    case CmKind::request:
      field(message.service, At{8}, 64);
      field(message.guid, At{16}, 64);
      field(message.qkey, At{28}, 32);
      field(message.qp, At{32}, 24);
      field(message.responder_resources, At{35}, 8);
      field(message.initiator_depth, At{39}, 8);
      field(message.remote_response_timeout, At{43}, 5);
      field(message.transport, At{43, 5}, 2);
      field(message.flow_control, At{43, 7}, 1);
      field(message.psn, At{44}, 24);
      field(message.local_response_timeout, At{47}, 5);
      field(message.retry_count, At{47, 5}, 3);
      field(message.pkey, At{48}, 16);
      field(message.mtu, At{50}, 4);
      field(message.rnr_retry_count, At{50, 5}, 3);
      field(message.retries, At{51}, 4);
      field(message.has_srq, At{51, 4}, 1);
      field(message.extended_transport, At{51, 5}, 3);
      field(message.local_lid, At{52}, 16);
      field(message.remote_lid, At{54}, 16);
      gid(message.local_gid, 56);
      gid(message.remote_gid, 72);
      field(message.flow_label, At{88}, 20);
      field(message.rate, At{91, 2}, 6);
      field(message.traffic_class, At{92}, 8);
      field(message.hop_limit, At{93}, 8);
      field(message.ack_timeout, At{95}, 5);
      break;
    case CmKind::receipt:
      field(message.answered, At{8}, 2);
      field(message.service_timeout, At{9}, 5);
      break;
    case CmKind::reject:
      field(message.answered, At{8}, 2);
      field(message.status, At{10}, 16);
      if (message.status != rejected_for_timeout) break;
      field(message.info_size, At{9}, 7);
      field(message.guid, At{12}, 64);
      break;
    case CmKind::reply:
      field(message.qkey, At{8}, 32);
      field(message.qp, At{12}, 24);
      field(message.xrc_qp, At{16}, 24);
      field(message.psn, At{20}, 24);
      field(message.responder_resources, At{24}, 8);
      field(message.initiator_depth, At{25}, 8);
      field(message.ack_delay, At{26}, 5);
      field(message.flow_control, At{26, 7}, 1);
      field(message.rnr_retry_count, At{27}, 3);
      field(message.has_srq, At{27, 3}, 1);
      field(message.guid, At{28}, 64);
      break;
    case CmKind::disconnect_request: field(message.qp, At{8}, 24); break;
    case CmKind::datagram_request:
      field(message.pkey, At{4}, 16);
      field(message.service, At{8}, 64);
      break;
    case CmKind::datagram_reply:
      field(message.status, At{4}, 8);
      field(message.qp, At{8}, 24);
      field(message.service, At{12}, 64);
      field(message.qkey, At{20}, 32);
      break;
    case CmKind::ready:
    case CmKind::disconnect_reply: break;
  }
}

}  // namespace

std::size_t private_data_size(CmKind kind) {
  constexpr std::array<std::size_t, 9> sizes{92, 222, 148, 196, 224, 220, 224, 216, 136};
  return sizes.at(static_cast<std::size_t>(kind) - static_cast<std::size_t>(CmKind::request));
}

void write_cm_message(Packet& packet, const CmMessage& message) {
  const auto mad = write_mad(packet, cm_type);
  Writer header{&mad[transaction_offset]};
  header.u64(message.transaction);
  header.u16(static_cast<std::uint16_t>(message.kind));
  for_each_field(message, [&](std::uint64_t value, At start, std::size_t width) {
    for (std::size_t bit = start.bit_in_mad(); width-- > 0; ++bit) {
      mad[bit / 8] |= static_cast<std::uint8_t>((value >> width & 1) << (7 - bit % 8));
    }
  });
  const std::size_t size = private_data_size(message.kind);
  std::copy_n(message.private_data.begin(), size, mad.last(size).begin());
}

std::optional<CmMessage> parse_cm_message(const Segment& segment) {
  if (!holds_mad(segment, cm_type)) return {};
  const ByteView mad = segment.payload;
  Reader header{&mad[transaction_offset]};
  CmMessage message;
  message.transaction = header.u64();
  message.kind = CmKind{header.u16()};
  if (message.kind < CmKind::request || message.kind > CmKind::datagram_reply) return {};
  for_each_field(message, [&](auto& field, At start, std::size_t width) {
    std::uint64_t value = 0;
    for (std::size_t bit = start.bit_in_mad(); width-- > 0; ++bit) {
      value = value << 1 | (mad[bit / 8] >> (7 - bit % 8) & 1U);
    }
    field = static_cast<std::remove_reference_t<decltype(field)>>(value);
  });
  std::ranges::copy(mad.last(private_data_size(message.kind)), message.private_data.begin());
  return message;
}

std::optional<IpHeader> IpHeader::of(const CmMessage& request) {
  Reader in{request.private_data.data()};
  const std::uint8_t version = in.u8();
  const int ip_version = in.u8() >> 4;
  if (version != 0 || (ip_version != 4 && ip_version != 6)) return {};
  IpHeader header;
  header.source_port = in.u16();
  for (IpAddress* address : {&header.source, &header.destination}) {
    in.bytes(address->bytes);
    if (ip_version == 4) *address = IpAddress::v4(Reader{&address->bytes[12]}.u32());
  }
  return header;
}

void IpHeader::write_to(CmMessage& request) const {
  Writer out{request.private_data.data()};
  out.u8(0);
  out.u8(destination.is_v4() ? 0x40 : 0x60);
  out.u16(source_port);
  for (IpAddress address : {source, destination}) {
    // Unlike a GID, this pads an IPv4 address with zeros.
    if (destination.is_v4()) address.bytes[10] = address.bytes[11] = 0;
    out.bytes(address.bytes);
  }
}

}  // namespace spindrift::wire
