#include "netlink/routes.hpp"

namespace spindrift::netlink {
namespace {

Request route_request(const wire::IpAddress& destination,
                      const std::optional<wire::IpAddress>& source, std::uint32_t interface,
                      unsigned flags = 0) {
  rtmsg header{};
  header.rtm_flags = flags;
  header.rtm_family = family_of(destination);
  header.rtm_dst_len = destination.is_v4() ? 32 : 128;
  header.rtm_src_len = source ? header.rtm_dst_len : 0;
  Request request{RTM_GETROUTE, 0, header};
  request.with(RTA_DST, destination.on_wire());
  if (source) request.with(RTA_SRC, source->on_wire());
  if (interface != 0) request.with(RTA_OIF, interface);
  return request;
}

std::optional<Route> ask_for_route(Netlink& netlink, const wire::IpAddress& destination,
                                   const std::optional<wire::IpAddress>& source,
                                   std::uint32_t interface) {
  std::optional<Route> route;
  netlink.ask(route_request(destination, source, interface), [&](const nlmsghdr& message) {
    const std::uint8_t type = header_of<rtmsg>(message).rtm_type;
    const Attributes attributes{message, sizeof(rtmsg)};
    const std::uint32_t exit = attributes.value<std::uint32_t>(RTA_OIF).value_or(0);
    if ((type != RTN_UNICAST && type != RTN_MULTICAST) || (interface != 0 && exit != interface)) {
      return;
    }
    const auto gateway = attributes.address(RTA_GATEWAY);
    route = {{exit, gateway ? *gateway : attributes.address(RTA_VIA).value_or(destination)},
             attributes.address(RTA_PREFSRC)};
  });
  return route;
}

Request about(std::uint16_t type, unsigned flags, const Neighbour& neighbour, std::uint8_t use) {
  ndmsg header{};
  header.ndm_family = family_of(neighbour.address);
  header.ndm_ifindex = static_cast<int>(neighbour.interface);
  header.ndm_flags = use;
  return Request{type, flags, header}.with(NDA_DST, neighbour.address.on_wire());
}

}  // namespace

std::optional<Route> find_route(Netlink& netlink, const wire::IpAddress& destination,
                                const std::optional<wire::IpAddress>& source,
                                std::uint32_t interface) {
  if (auto route = ask_for_route(netlink, destination, source, interface)) return route;
  // IPv6 keeps to the interface only when it is given no source.
  return source ? ask_for_route(netlink, destination, {}, interface) : std::nullopt;
}

bool has_listed_route(Netlink& netlink, const wire::IpAddress& destination,
                      const wire::IpAddress& source, std::uint32_t interface) {
  return find_route(netlink, destination, source, interface) &&
         (!destination.is_v4() ||
          netlink.ask(route_request(destination, source, interface, RTM_F_FIB_MATCH)) == 0);
}

NeighbourEntry NeighbourEntry::of(const nlmsghdr& message) {
  constexpr unsigned fresh = NUD_REACHABLE | NUD_PERMANENT | NUD_NOARP;
  constexpr unsigned usable = fresh | NUD_STALE | NUD_DELAY | NUD_PROBE;
  const auto& header = header_of<ndmsg>(message);
  const Attributes attributes{message, sizeof header};
  NeighbourEntry entry{{static_cast<std::uint32_t>(header.ndm_ifindex),
                        attributes.address(NDA_DST).value_or(wire::IpAddress{})}};
  if (message.nlmsg_type == RTM_NEWNEIGH) entry.state = header.ndm_state;
  entry.was_asked_for =
      attributes.value<std::uint32_t>(NDA_PROBES).value_or(0) > 0 && message.nlmsg_pid == 0;
  if ((entry.state & usable) != 0) {
    entry.mac = attributes.value<wire::MacAddress>(NDA_LLADDR);
    entry.is_fresh = (header.ndm_state & fresh) != 0;
  }
  return entry;
}

NeighbourEntry find_neighbour(Netlink& netlink, const Neighbour& neighbour) {
  NeighbourEntry entry{neighbour};
  netlink.ask(about(RTM_GETNEIGH, 0, neighbour, 0),
              [&](const nlmsghdr& message) { entry = NeighbourEntry::of(message); });
  return entry;
}

NeighbourEntry use_neighbour(Netlink& netlink, const Neighbour& neighbour) {
  const NeighbourEntry entry = find_neighbour(netlink, neighbour);
  // NTF_USE would take a permanent entry's permanence away.
  if (!entry.is_fresh) netlink.ask(about(RTM_NEWNEIGH, NLM_F_CREATE, neighbour, NTF_USE));
  return entry;
}

}  // namespace spindrift::netlink
