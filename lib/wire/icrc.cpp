#include "wire/icrc.hpp"

namespace spindrift::wire {
namespace {

/// This is the CRC of the eight bytes of ones that stand in for InfiniBand's local route header.
constexpr std::uint32_t crc_of_route_header = 0x2144df1c;

/// The fields that a router may change count as ones.
consteval CrcMask variant_fields(bool is_v4) {
  CrcMask ip{};
  if (is_v4) {
    // These are the type of service, the time to live and the checksum.
    ip[1] = ip[8] = ip[10] = ip[11] = 0xff;
  } else {
    ip[0] = 0x0f;  // These are the traffic class, the flow label and the hop limit.
    ip[1] = ip[2] = ip[3] = ip[7] = 0xff;
  }
  const std::size_t udp = is_v4 ? 20 : 40;
  ip[udp + 6] = ip[udp + 7] = 0xff;  // This is UDP's checksum.
  ip[udp + 8 + 4] = 0xff;            // These are the BTH's congestion bits.
  return ip;
}

alignas(64) constexpr std::array variant_bits{variant_fields(false), variant_fields(true)};
alignas(64) constexpr CrcMask variant_bits_of_bth{0, 0, 0, 0, 0xff};

}  // namespace

std::uint32_t compute_icrc(ByteView ip_packet, const CopySum& payload) {
  return crc32(crc_of_route_header, variant_bits[ip_packet[0] >> 4 == 4 ? 1 : 0], ip_packet,
               payload);
}

IcrcPrefix::IcrcPrefix(const std::uint8_t* ip_header, std::size_t body_size) {
  constexpr std::size_t udp_size = 8;
  const bool is_v4 = ip_header[0] >> 4 == 4;
  const std::size_t ip_size = is_v4 ? 20 : 40;
  const std::size_t udp_length = udp_size + body_size + icrc_size;
  std::array<std::uint8_t, 48> headers{};
  Writer{headers.data()}.bytes({ip_header, ip_size + udp_size});
  if (is_v4) {
    Writer{&headers[2]}.u32((ip_size + udp_length) << 16);
  } else {
    Writer{&headers[4]}.u16(udp_length);
  }
  Writer{&headers[ip_size + 4]}.u16(udp_length);
  crc_ = compute_icrc(ByteView{headers}.first(ip_size + udp_size));
}

std::uint32_t IcrcPrefix::finish(ByteView body, const CopySum& payload) const {
  return crc32(crc_, variant_bits_of_bth, body, payload);
}

}  // namespace spindrift::wire
