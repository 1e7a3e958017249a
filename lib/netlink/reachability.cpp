#include "netlink/reachability.hpp"

#include <fmt/format.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>

// This header needs the C library's timespec.
#include <linux/errqueue.h>

#include <bit>

#include "netlink/host_troubles.hpp"
#include "netlink/sockets.hpp"
#include "os/poller.hpp"
#include "transport/attributes.hpp"

namespace spindrift::netlink {
namespace {

constexpr int strict_rp_filter = 1;
/// Linux sends a host one ICMP error a second, so the tries must outlast that.
constexpr int knocks = 4;
constexpr Duration between_knocks = 370ms;

Knock::Outcome outcome_of(const sock_extended_err& error) {
  using Outcome = Knock::Outcome;
  if (error.ee_errno == ECONNREFUSED) return Outcome::port_closed;
  const std::uint8_t code = error.ee_code;
  const bool is_prohibited =
      error.ee_origin == SO_EE_ORIGIN_ICMP6
          ? error.ee_errno == EACCES
          : error.ee_type == ICMP_DEST_UNREACH &&
                (code == ICMP_NET_ANO || code == ICMP_HOST_ANO || code == ICMP_PKT_FILTERED);
  return is_prohibited ? Outcome::prohibited : Outcome::unreachable;
}

std::optional<Knock> read_icmp_error(const os::Descriptor& socket) {
  alignas(cmsghdr) std::array<std::byte, 256> control{};
  msghdr message{};
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  if (::recvmsg(socket.get(), &message, MSG_ERRQUEUE) < 0) return {};
  const cmsghdr* entry = CMSG_FIRSTHDR(&message);
  if (entry == nullptr) return {};
  struct {
    sock_extended_err error;
    sockaddr_in6 sender;
  } report{};
  std::memcpy(&report, CMSG_DATA(entry), sizeof report);
  Knock result{outcome_of(report.error)};
  if (report.sender.sin6_family == AF_INET6) {
    result.reporter = std::bit_cast<wire::IpAddress>(report.sender.sin6_addr);
  } else if (report.sender.sin6_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, &report.sender, sizeof v4);
    result.reporter = wire::IpAddress::v4(ntohl(v4.sin_addr.s_addr));
  }
  return result;
}

/// The kernel checks ARP requests so too, whichever driver takes the RoCE packets.
std::optional<net::Trouble> reverse_path_filter(Netlink& netlink, const Way& way) {
  const std::string name = name_of(way.exit);
  if (!way.peer.is_v4() || name.empty() || ipv4_setting(name, "rp_filter") != strict_rp_filter)
    return {};
  const auto preferred = find_route(netlink, way.peer, way.source, 0);
  if (!preferred || preferred->via.interface == way.exit) return {};
  return net::Trouble{
      fmt::format("rp_filter drops what {} sends to {}, because the route back leads through {}",
                  way.peer.to_string(), name, name_of(preferred->via.interface)),
      fmt::format("sysctl net.ipv4.conf.{0}.rp_filter=2, or route what comes from {1} through {0} "
                  "with `ip rule`",
                  name, way.source.to_string())};
}

}  // namespace

net::Trouble no_route(Netlink& netlink, const wire::IpAddress& peer, const std::string& interface) {
  const std::string name = peer.to_string();
  const std::string add = fmt::format("ip route add {} via GATEWAY dev {}", name, interface);
  const auto other = find_route(netlink, peer, {}, 0);
  if (!other) return {"this host has no route to " + name, add};
  const std::string exit = name_of(other->via.interface);
  if (exit == interface) {
    return {fmt::format("{} has no address from which to reach {}", interface, name),
            fmt::format("give it an IPv{} address", peer.is_v4() ? 4 : 6)};
  }
  return {
      fmt::format("the route to {} leads through {}, and not through {}", name, exit, interface),
      fmt::format("--iface {}, or {}", exit, add)};
}

net::Trouble absent_neighbour(const Neighbour& neighbour, const wire::IpAddress& peer) {
  const std::string address = neighbour.address.to_string();
  const std::string interface = name_of(neighbour.interface);
  return {fmt::format("{} answers nothing, not even {}: there is no such neighbour on {}",
                      neighbour.address == peer
                          ? address
                          : fmt::format("{}, the gateway to {},", address, peer.to_string()),
                      neighbour.address.is_v4() ? "ARP" : "neighbour discovery", interface),
          fmt::format("check the address, that its host is up, and that it is on the link and "
                      "VLAN of {}",
                      interface)};
}

std::optional<net::Trouble> obstacle_on(Netlink& netlink, const Way& way) {
  const auto route = find_route(netlink, way.peer, way.source, way.exit);
  const NeighbourEntry entry = route ? find_neighbour(netlink, route->via) : NeighbourEntry{};
  // A peer that is on the link after all is reached without a route.
  if (!entry.mac && !has_listed_route(netlink, way.peer, way.source, way.exit))
    return no_route(netlink, way.peer, way.exit != 0 ? name_of(way.exit) : "INTERFACE");
  if ((entry.state & (NUD_INCOMPLETE | NUD_FAILED)) != 0)
    return absent_neighbour(entry.neighbour, way.peer);
  return reverse_path_filter(netlink, way);
}

std::optional<net::Trouble> unequal_mtus(const wire::IpAddress& peer, ibv_mtu own,
                                         std::uint16_t peer_frame_limit) {
  const auto theirs = net::max_mtu_within(peer_frame_limit);
  if (!theirs || *theirs == own) return {};
  return net::Trouble{
      fmt::format("the port of {} has RoCE MTU {}, and this end has {}", peer.to_string(),
                  transport::mtu_bytes(*theirs), transport::mtu_bytes(own)),
      fmt::format("give both queue pairs the same path_mtu, of at most {}, as rdma_cm does; or "
                  "give both hosts' interfaces the same MTU",
                  transport::mtu_bytes(std::min(own, *theirs)))};
}

Knock knock(const Way& way, std::uint16_t port) {
  const bool is_v4 = way.peer.is_v4();
  const os::Descriptor socket = open_udp_socket(is_v4);
  const int level = is_v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6};
  if (!socket || !try_option(socket, level, is_v4 ? IP_RECVERR : IPV6_RECVERR, 1) ||
      !bind_to(socket, way.source, 0, way.exit)) {
    return {};
  }
  const SocketAddress to{way.peer, port, way.exit};
  for (int tries = 0; tries < knocks; ++tries) {
    if (::sendto(socket.get(), nullptr, 0, 0, to.get(), SocketAddress::size) < 0 && errno == EPERM)
      return {Knock::Outcome::stopped_here};
    os::wait_readable(socket, between_knocks);
    if (const auto answer = read_icmp_error(socket)) return *answer;
  }
  return {};
}

}  // namespace spindrift::netlink
