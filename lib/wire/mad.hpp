// A management datagram is 256 bytes from QP1 to QP1.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "wire/segment.hpp"

namespace spindrift::wire {

inline constexpr Qpn management_qp{1};
inline constexpr std::size_t mad_size = 256;
inline constexpr std::size_t mad_header_size = 24;

/// The type is the first four bytes: base version, class, class version and method.
enum class MadType : std::uint32_t {};

/// Fills an empty packet from the BTH on, and returns its MAD, which is blank but for the type.
std::span<std::uint8_t> write_mad(Packet& packet, MadType type);
/// Returns whether the packet's payload is a MAD of this type.
bool holds_mad(const Segment& segment, MadType type);

}  // namespace spindrift::wire
