#include "wire/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "wire/crc.hpp"

namespace spindrift::wire {
namespace {

constexpr std::size_t ones = 8;  // stand in for InfiniBand's local route header

/// The fields that a router may change count as ones, so the start is summed from a copy.
constexpr std::size_t copied = sizeof(CrcBlock) - ones;

}  // namespace

std::uint32_t compute_icrc(ByteView ip_packet) {
  alignas(32) CrcBlock start;
  const std::size_t head = std::min(ip_packet.size(), copied);
  std::uint8_t* ip = start.data() + ones;
  std::memset(start.data(), 0xff, ones);
  std::memcpy(ip, ip_packet.data(), head);

  std::uint8_t* udp = nullptr;
  if (ip[0] >> 4 == 4) {
    ip[1] = ip[8] = ip[10] = ip[11] = 0xff;  // type of service, time to live, checksum
    udp = ip + 20;
  } else {
    ip[0] |= 0x0f;  // traffic class, flow label, hop limit
    ip[1] = ip[2] = ip[3] = ip[7] = 0xff;
    udp = ip + 40;
  }
  udp[6] = udp[7] = 0xff;  // checksum
  udp[8 + 4] = 0xff;       // the BTH's congestion bits

  const ByteView rest = ip_packet.subspan(head);
  return rest.empty() ? crc32_gzip_refl(0, start.data(), ones + head) : crc32(start, rest);
}

}  // namespace spindrift::wire
