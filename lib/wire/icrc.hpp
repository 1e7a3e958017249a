#pragma once

#include <cstddef>
#include <cstdint>

#include "wire/crc.hpp"

namespace spindrift::wire {

inline constexpr std::size_t icrc_size = 4;

/// The invariant CRC of a RoCEv2 packet. `ip_packet` runs from an IP header with no options
/// through the pad, and holds at least a BTH.
std::uint32_t compute_icrc(ByteView ip_packet);
/// The same, for a packet whose end has been summed.
std::uint32_t compute_icrc(ByteView ip_packet, const CopySum& payload);

}  // namespace spindrift::wire
