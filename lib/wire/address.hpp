#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>

namespace spindrift::wire {

/// An IPv6 address or an IPv4-mapped one, which is also what a RoCEv2 GID is.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  static IpAddress v4(std::uint32_t host_order);

  bool is_v4() const;
  bool is_multicast() const { return is_v4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
  /// The four or sixteen bytes that an IP header carries.
  std::span<const std::uint8_t> on_wire() const { return std::span{bytes}.last(is_v4() ? 4 : 16); }
  std::string to_string() const;

  bool operator==(const IpAddress&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  std::strong_ordering operator<=>(const IpAddress&) const = default;
};

using MacAddress = std::array<std::uint8_t, 6>;

/// The locally administered address of an emulated host: 02:00 and the end of its IP address.
MacAddress emulated_mac(const IpAddress& address);
MacAddress multicast_mac(const IpAddress& group);

}  // namespace spindrift::wire
