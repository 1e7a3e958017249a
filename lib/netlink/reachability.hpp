// What the kernel and ICMP can tell of why a peer does not answer. None of it takes privilege.
#pragma once

#include <optional>
#include <string>

#include "net/route_resolver.hpp"
#include "netlink/routes.hpp"

namespace spindrift::netlink {

/// The way from one of a port's addresses to a peer.
struct Way {
  wire::IpAddress source;
  wire::IpAddress peer;
  std::uint32_t exit = 0;  // It is as in a ServedAddress.
};

net::Trouble no_route(Netlink& netlink, const wire::IpAddress& peer, const std::string& interface);
net::Trouble absent_neighbour(const Neighbour& neighbour, const wire::IpAddress& peer);
/// Looks at this host's routes, reverse-path filter and neighbours. Call it only once packets have
/// gone unanswered, since a neighbour that is still being asked for counts as absent.
std::optional<net::Trouble> obstacle_on(Netlink& netlink, const Way& way);
/// Two Spindrift engines tell each other their frame limits. Returns nothing if a queue pair with
/// that path MTU suits both, or the peer's limit is 0.
std::optional<net::Trouble> unequal_mtus(const wire::IpAddress& peer, ibv_mtu own,
                                         std::uint16_t peer_frame_limit);

/// What comes of datagrams to a UDP port.
struct Knock {
  enum class Outcome : std::uint8_t {
    unanswered,
    port_closed,
    stopped_here,  // This host's firewall does not let them out.
    prohibited,
    unreachable,
  };

  Outcome outcome = Outcome::unanswered;
  std::optional<wire::IpAddress> reporter{};  // It sent the ICMP error.
};
/// It takes up to a second and a half.
Knock knock(const Way& way, std::uint16_t port);

}  // namespace spindrift::netlink
