#pragma once

#include <cstddef>
#include <cstdint>

#include "wire/crc.hpp"

namespace spindrift::wire {

inline constexpr std::size_t icrc_size = 4;

/// Returns the invariant CRC of a RoCEv2 packet (InfiniBand, A17.3.3). `ip_packet` runs from an IP
/// header with no options through the pad, and its end may have been summed.
std::uint32_t compute_icrc(ByteView ip_packet, const CopySum& payload = {});

/// This does the same in two steps, for packets that share their IP and UDP headers. The IPv4
/// identification is taken as zero, and the lengths as those of a packet with so long a body.
class IcrcPrefix {
 public:
  IcrcPrefix(const std::uint8_t* ip_header, std::size_t body_size);

  /// `body` runs from the BTH through the pad, and its end may have been summed.
  std::uint32_t finish(ByteView body, const CopySum& payload = {}) const;

 private:
  std::uint32_t crc_;
};

}  // namespace spindrift::wire
