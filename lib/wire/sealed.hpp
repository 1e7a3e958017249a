// Under a key, each packet travels inside a sealed one. See doc/protocol.md.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "wire/icrc.hpp"
#include "wire/steering.hpp"

namespace spindrift::wire {

/// This is the receiver's name for the keys of one handshake. Its low bits name the core.
enum class KeyEpochId : std::uint32_t {};

constexpr CoreIndex core_of(KeyEpochId id) {
  return static_cast<CoreIndex>(static_cast<std::uint32_t>(id) % max_cores);
}

using Tag = std::array<std::uint8_t, 16>;
/// The tag also covers these bytes, which are not encrypted: both UDP ports, and the header.
using AssociatedData = std::array<std::uint8_t, 16>;

inline constexpr std::size_t sealed_header_size = bth_size;
/// A packet grows by this much when it is sealed, since the tag takes the place of the ICRC.
inline constexpr std::size_t sealing_overhead = sealed_header_size + sizeof(Tag) - icrc_size;

/// It has the shape of a BTH.
struct SealedHeader {
  KeyEpochId epoch{};
  std::uint32_t number = 0;  // No two packets under one key have the same.

  /// Gives nothing unless the UDP payload has this header, and room for a BTH and a tag.
  static std::optional<SealedHeader> parse(ByteView payload);
  void write(std::uint8_t* to) const;
  AssociatedData associated_data(std::uint16_t source_port) const;
};

Tag tag_of(ByteView sealed_payload);

}  // namespace spindrift::wire
