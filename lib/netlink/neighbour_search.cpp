// Whether the next hop to a peer exists, for rdma_cm, which asks before there is a packet to send.
#include <linux/neighbour.h>
#include <net/if.h>

#include "netlink/kernel_resolver.hpp"
#include "netlink/sockets.hpp"

namespace spindrift::netlink {
namespace {

bool is_unsought(unsigned state) { return state == NUD_NONE || state == NUD_FAILED; }

/// A tunnel is one such interface.
bool lacks_arp(Netlink& netlink, std::uint32_t interface) {
  ifinfomsg header{};
  header.ifi_index = static_cast<int>(interface);
  unsigned flags = 0;
  netlink.ask(Request{RTM_GETLINK, 0, header},
              [&](const nlmsghdr& message) { flags = header_of<ifinfomsg>(message).ifi_flags; });
  return (flags & IFF_NOARP) != 0;
}

bool has_several_next_hops(Netlink& netlink, const wire::IpAddress& peer) {
  rtmsg header{};
  header.rtm_family = family_of(peer);
  header.rtm_dst_len = peer.is_v4() ? 32 : 128;
  header.rtm_flags = RTM_F_FIB_MATCH;
  bool has_several = false;
  netlink.ask(Request{RTM_GETROUTE, 0, header}.with(RTA_DST, peer.on_wire()),
              [&](const nlmsghdr& message) {
                has_several = !Attributes{message, sizeof header}.bytes(RTA_MULTIPATH).empty();
              });
  return has_several;
}

/// Netlink takes CAP_NET_ADMIN for this. Anyone can send an empty datagram to the discard port.
void make_kernel_ask(Netlink& netlink, const Neighbour& via) {
  constexpr std::uint16_t discard_port = 9;
  use_neighbour(netlink, via);
  if (!is_unsought(find_neighbour(netlink, via).state)) return;
  const os::Descriptor socket = open_udp_socket(via.address.is_v4());
  if (!socket) return;
  try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(via.interface));
  ::sendto(socket.get(), "", 0, 0, SocketAddress{via.address, discard_port, via.interface}.get(),
           SocketAddress::size);
}

}  // namespace

/// A neighbour is missing only while the kernel is asking for it, or has asked in vain. Where
/// nothing can be found out, it counts as there.
bool KernelResolver::seek_neighbour(const wire::AddressPair& ends) {
  if (ends.peer.is_multicast() || local_device(ends) != nullptr) return true;
  const auto route = route_for(ends);
  if (!route) return false;
  Netlink& netlink = services_.netlink;
  const Neighbour& via = route->via;
  unsigned state = find_neighbour(netlink, via).state;
  if (is_unsought(state)) {
    if (lacks_arp(netlink, via.interface)) return true;
    make_kernel_ask(netlink, via);
    state = find_neighbour(netlink, via).state;
  }
  if (state != NUD_INCOMPLETE && state != NUD_FAILED) return true;
  // One dead gateway of several leaves the other paths.
  return via.address != ends.peer && has_several_next_hops(netlink, ends.peer);
}

}  // namespace spindrift::netlink
