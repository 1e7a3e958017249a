// This is Ethernet's CRC-32, as the ICRC needs it: with some bytes counted as ones, and summed
// while a payload is being copied. The instructions are chosen at run time.
#pragma once

#include <array>
#include <cstdint>

#include "wire/bytes.hpp"

namespace spindrift::wire {

/// The width is how many bits one carry-less multiplication takes.
enum class CrcWidth : std::uint8_t { library, bits_128, bits_256, bits_512 };
/// This processor can also do all that are narrower.
extern const CrcWidth widest_crc;

using CrcMask = std::array<std::uint8_t, 64>;

/// A sum is what a copy has learnt of its bytes, so that a CRC need not read them again.
struct CopySum {
  std::array<std::uint8_t, 16> remainder;
  std::uint32_t size;  // It covers so many bytes at their end, which may be none.
};

/// Sums as much of the end of the bytes as comes cheaply.
void copy_and_sum(void* to, ByteView from, CopySum& sum, CrcWidth width = widest_crc);

/// Goes on from the CRC of earlier bytes. The first bytes are taken with the mask's bits set. The
/// last ones are not read if they have been summed, and the mask must not reach into those.
std::uint32_t crc32(std::uint32_t before, const CrcMask& ones, ByteView bytes,
                    const CopySum& end = {}, CrcWidth width = widest_crc);

}  // namespace spindrift::wire
