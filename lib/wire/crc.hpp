#pragma once

#include <array>
#include <cstdint>

#include "wire/bytes.hpp"

namespace spindrift::wire {

using CrcBlock = std::array<std::uint8_t, 128>;

/// Ethernet's CRC-32 of one block and then `rest`.
std::uint32_t crc32(const CrcBlock& first, ByteView rest);

}  // namespace spindrift::wire
