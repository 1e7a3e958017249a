// The kernel's routes and neighbours.
#pragma once

#include <optional>

#include "netlink/netlink.hpp"

namespace spindrift::netlink {

/// An address on a link.
struct Neighbour {
  std::uint32_t interface = 0;
  wire::IpAddress address{};

  bool operator==(const Neighbour&) const = default;
};

struct Route {
  Neighbour via;  // the gateway, or the destination itself
  std::optional<wire::IpAddress> source;
};

/// The route leads out of the given interface unless that is 0. Returns none if there is no route
/// that leaves this host.
std::optional<Route> find_route(Netlink& netlink, const wire::IpAddress& destination,
                                const std::optional<wire::IpAddress>& source,
                                std::uint32_t interface);

/// Asked for a way out of one interface, IPv4 makes up a route to the link if it has none. This
/// returns whether the tables really have one.
bool has_listed_route(Netlink& netlink, const wire::IpAddress& destination,
                      const wire::IpAddress& source, std::uint32_t interface);

struct NeighbourEntry {
  Neighbour neighbour;
  std::optional<wire::MacAddress> mac{};
  bool is_fresh = false;  // An entry that is not fresh must be confirmed if it is used.
  std::uint16_t state = NUD_NONE;
  bool was_asked_for = false;  // An entry that is merely flushed also fails, but without that.

  /// Reads an RTM_NEWNEIGH or an RTM_DELNEIGH.
  static NeighbourEntry of(const nlmsghdr& message);
};

NeighbourEntry find_neighbour(Netlink& netlink, const Neighbour& neighbour);
/// Returns what the kernel knows now. Unless that is fresh, the kernel is also made to find out, as
/// if it had a packet to send.
NeighbourEntry use_neighbour(Netlink& netlink, const Neighbour& neighbour);

}  // namespace spindrift::netlink
