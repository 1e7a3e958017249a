#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace spindrift::wire {

/// An IPv6 address or an IPv4-mapped one, which is also what a RoCEv2 GID is.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  static IpAddress v4(std::uint32_t host_order);
  /// From four or sixteen bytes.
  static IpAddress from_wire(std::span<const std::uint8_t> bytes);
  static std::optional<IpAddress> parse(const std::string& text);

  bool is_v4() const;
  bool is_multicast() const { return is_v4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
  bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  /// The four or sixteen bytes that an IP header carries.
  std::span<const std::uint8_t> on_wire() const { return std::span{bytes}.last(is_v4() ? 4 : 16); }
  std::string to_string() const;

  bool operator==(const IpAddress&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  std::strong_ordering operator<=>(const IpAddress&) const = default;
};

enum class Vlan : std::uint16_t { none = 0 };

/// One of a host's own addresses. The same link-local one may be on several VLANs.
struct LocalAddress {
  IpAddress ip{};
  Vlan vlan = Vlan::none;

  bool operator==(const LocalAddress&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): as above
  std::strong_ordering operator<=>(const LocalAddress&) const = default;
};

/// The two ends of a conversation, as one of them sees it.
struct Ends {
  LocalAddress local{};
  IpAddress peer{};

  bool operator==(const Ends&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): as above
  std::strong_ordering operator<=>(const Ends&) const = default;
};

using MacAddress = std::array<std::uint8_t, 6>;

/// The locally administered address of an emulated host: 02:00 and the end of its IP address.
MacAddress emulated_mac(const IpAddress& address);
MacAddress multicast_mac(const IpAddress& group);

}  // namespace spindrift::wire
