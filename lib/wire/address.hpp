#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "wire/bytes.hpp"

namespace spindrift::wire {

/// This is an IPv6 address or an IPv4-mapped one, which is also what a RoCEv2 GID is.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  static IpAddress v4(std::uint32_t host_order);
  /// Takes four or sixteen bytes.
  static IpAddress from_wire(std::span<const std::uint8_t> bytes);
  static std::optional<IpAddress> parse(const std::string& text);

  std::pair<std::uint64_t, std::uint64_t> words() const {
    return {Reader{bytes.data()}.u64(), Reader{&bytes[8]}.u64()};
  }
  bool is_v4() const { return words().first == 0 && words().second >> 32 == 0xffff; }
  bool is_multicast() const { return is_v4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
  bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  /// Returns the four or sixteen bytes that an IP header carries.
  std::span<const std::uint8_t> on_wire() const { return std::span{bytes}.last(is_v4() ? 4 : 16); }
  std::string to_string() const;

  /// Compares two words. GCC would call memcmp for the arrays, several times for each packet.
  bool operator==(const IpAddress& other) const {
    const auto [high, low] = words();
    const auto [other_high, other_low] = other.words();
    return ((high ^ other_high) | (low ^ other_low)) == 0;
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  std::strong_ordering operator<=>(const IpAddress&) const = default;
};

enum class Vlan : std::uint16_t { none = 0 };

/// This is one of a host's own addresses. The same link-local one may be on several VLANs.
struct LocalAddress {
  IpAddress ip{};
  Vlan vlan = Vlan::none;

  bool operator==(const LocalAddress&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): as above
  std::strong_ordering operator<=>(const LocalAddress&) const = default;
};

/// These are the two ends of a conversation, as one of them sees it.
struct AddressPair {
  LocalAddress local{};
  IpAddress peer{};

  bool operator==(const AddressPair&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): as above
  std::strong_ordering operator<=>(const AddressPair&) const = default;
};

using MacAddress = std::array<std::uint8_t, 6>;

/// This is quicker than ==, for which GCC would call memcmp.
inline bool is_same(const MacAddress& a, const MacAddress& b) {
  return Reader{a.data()}.u32() == Reader{b.data()}.u32() &&
         Reader{&a[4]}.u16() == Reader{&b[4]}.u16();
}

/// Returns the locally administered address of an emulated host: 02:00 and the end of its IP
/// address.
MacAddress emulated_mac(const IpAddress& address);
MacAddress multicast_mac(const IpAddress& group);

}  // namespace spindrift::wire
