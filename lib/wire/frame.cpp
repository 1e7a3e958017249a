#include "wire/frame.hpp"

#include <endian.h>

#include <cstring>

#include "wire/icrc.hpp"
#include "wire/segment.hpp"

namespace spindrift::wire {
namespace {

constexpr std::uint16_t ethertype_v4 = 0x0800;
constexpr std::uint16_t ethertype_v6 = 0x86dd;
constexpr std::size_t ipv4_size = 20;
constexpr std::size_t ipv6_size = 40;
constexpr std::size_t udp_size = 8;
constexpr std::uint8_t ipv4_without_options = 0x45;
constexpr std::uint8_t protocol_udp = 17;
constexpr std::uint16_t dont_fragment = 0x4000;
constexpr std::uint32_t flow_label_mask = 0xfffff;

/// Zero for a header whose checksum is right.
std::uint16_t ipv4_checksum(const std::uint8_t* header) {
  Reader in{header};
  std::uint64_t sum = 0;
  for (std::size_t word = 0; word < ipv4_size / 4; ++word) sum += in.u32();
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

void set_ipv4_checksum(std::uint8_t* header) {
  Writer{header + 10}.u16(0);
  Writer{header + 10}.u16(ipv4_checksum(header));
}

/// These two return the length that the header claims for its packet, or 0 to refuse it.
std::size_t read_ipv4(const std::uint8_t* header, Envelope& envelope) {
  Reader in{header};
  if (in.u8() != ipv4_without_options || ipv4_checksum(header) != 0) return 0;
  envelope.traffic_class = in.u8();
  const std::size_t length = in.u16();
  envelope.identification = in.u16();
  const bool is_fragment = (in.u16() & ~dont_fragment) != 0;
  envelope.hop_limit = in.u8();
  if (is_fragment || in.u8() != protocol_udp) return 0;
  in.skip(2);
  envelope.source = IpAddress::v4(in.u32());
  envelope.destination = IpAddress::v4(in.u32());
  return length;
}

std::size_t read_ipv6(const std::uint8_t* header, Envelope& envelope) {
  Reader in{header};
  const std::uint32_t first_word = in.u32();
  const std::size_t length = ipv6_size + in.u16();
  if (first_word >> 28 != 6 || in.u8() != protocol_udp) return 0;
  envelope.traffic_class = static_cast<std::uint8_t>(first_word >> 20);
  envelope.flow_label = first_word & flow_label_mask;
  envelope.hop_limit = in.u8();
  in.bytes(envelope.source.bytes);
  in.bytes(envelope.destination.bytes);
  // A mapped address would pass for the IPv4 host of that name.
  return envelope.source.is_v4() || envelope.destination.is_v4() ? 0 : length;
}

}  // namespace

bool Frame::has_valid_icrc() const {
  std::uint32_t stored = 0;
  std::memcpy(&stored, ip_packet.last(icrc_size).data(), icrc_size);
  return le32toh(stored) == compute_icrc(ip_packet.first(ip_packet.size() - icrc_size));
}

ByteView Frame::ip_header() const {
  return ip_packet.first(envelope.source.is_v4() ? ipv4_size : ipv6_size);
}

std::optional<Frame> parse_frame(ByteView bytes) {
  if (bytes.size() < ethernet_header_size + ipv6_size) return {};  // no IPv4 frame is shorter
  Frame frame;
  Reader ethernet{bytes.data()};
  ethernet.bytes(frame.envelope.destination_mac);
  ethernet.bytes(frame.envelope.source_mac);
  const std::uint16_t ethertype = ethernet.u16();
  if (ethertype != ethertype_v4 && ethertype != ethertype_v6) return {};

  const bool v4 = ethertype == ethertype_v4;
  const ByteView ip = bytes.subspan(ethernet_header_size);
  const std::size_t ip_size = v4 ? ipv4_size : ipv6_size;
  const std::size_t length =
      v4 ? read_ipv4(ip.data(), frame.envelope) : read_ipv6(ip.data(), frame.envelope);
  if (length < ip_size + udp_size + bth_size + icrc_size || length > ip.size()) return {};

  Reader udp{ip.data() + ip_size};
  frame.envelope.source_port = udp.u16();
  if (udp.u16() != roce_port || udp.u16() != length - ip_size) return {};
  frame.ip_packet = ip.first(length);
  frame.body = ip.first(length - icrc_size).subspan(ip_size + udp_size);
  return frame;
}

void mark_congestion(std::uint8_t* frame) {
  std::uint8_t* ip = frame + ethernet_header_size;
  if (ip[0] == ipv4_without_options) {
    ip[1] |= ecn_marked;
    set_ipv4_checksum(ip);
  } else {
    ip[1] |= ecn_marked << 4;
  }
}

FrameTemplate::FrameTemplate(const Envelope& envelope) {
  const bool v4 = envelope.destination.is_v4();
  size_ = ethernet_header_size + (v4 ? ipv4_size : ipv6_size) + udp_size;
  Writer out{headers_.data()};
  out.bytes(envelope.destination_mac);
  out.bytes(envelope.source_mac);
  out.u16(v4 ? ethertype_v4 : ethertype_v6);
  if (v4) {
    out.u8(ipv4_without_options);
    out.u8(envelope.traffic_class);
    out.u16(0);
    out.u16(envelope.identification);
    out.u16(dont_fragment);
    out.u8(envelope.hop_limit);
    out.u8(protocol_udp);
    out.u16(0);
  } else {
    out.u32(6U << 28 | unsigned{envelope.traffic_class} << 20 |
            (envelope.flow_label & flow_label_mask));
    out.u16(0);
    out.u8(protocol_udp);
    out.u8(envelope.hop_limit);
  }
  out.bytes(ByteView{envelope.source.bytes}.last(v4 ? 4 : 16));
  out.bytes(envelope.destination.on_wire());
}

void FrameTemplate::seal(Packet& packet, std::uint16_t source_port) const {
  const std::size_t udp_length = udp_size + packet.size() + icrc_size;
  std::uint8_t* frame = packet.prepend(size_);
  std::memcpy(frame, headers_.data(), size_);

  std::uint8_t* ip = frame + ethernet_header_size;
  if (ip[0] == ipv4_without_options) {
    Writer{ip + 2}.u16(ipv4_size + udp_length);
    set_ipv4_checksum(ip);
  } else {
    Writer{ip + 4}.u16(udp_length);
  }
  Writer udp{frame + size_ - udp_size};
  udp.u16(source_port);
  udp.u16(roce_port);
  udp.u16(udp_length);

  const std::uint32_t icrc = htole32(compute_icrc(packet.bytes().subspan(ethernet_header_size)));
  std::memcpy(packet.append(icrc_size).data(), &icrc, icrc_size);
}

ByteView FrameTemplate::body_of(const Packet& frame) const {
  return frame.bytes().first(frame.size() - icrc_size).subspan(size_);
}

std::size_t FrameTemplate::ip_overhead() const { return size_ - ethernet_header_size + icrc_size; }

}  // namespace spindrift::wire
