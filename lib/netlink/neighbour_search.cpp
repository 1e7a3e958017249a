#include "netlink/neighbour_search.hpp"

#include <linux/neighbour.h>

#include "netlink/sockets.hpp"

namespace spindrift::netlink {
namespace {

Request request_for(std::uint16_t type, unsigned flags, const Neighbour& via, std::uint8_t use) {
  ndmsg header{};
  header.ndm_family = family_of(via.address);
  header.ndm_ifindex = static_cast<int>(via.interface);
  header.ndm_flags = use;
  return Request{type, flags, header}.with(NDA_DST, via.address.on_wire());
}

unsigned state_of(Netlink& netlink, const Neighbour& via) {
  unsigned state = NUD_NONE;
  netlink.ask(request_for(RTM_GETNEIGH, 0, via, 0),
              [&](const nlmsghdr& message) { state = header_of<ndmsg>(message).ndm_state; });
  return state;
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
  if (netlink.ask(request_for(RTM_NEWNEIGH, NLM_F_CREATE, via, NTF_USE)) == 0) return;
  const os::Descriptor socket = open_udp_socket(via.address.is_v4());
  if (!socket) return;
  try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(via.interface));
  ::sendto(socket.get(), "", 0, 0, SocketAddress{via.address, discard_port, via.interface}.get(),
           SocketAddress::size);
}

}  // namespace

bool seek_neighbour(Netlink& netlink, const Neighbour& via, const wire::IpAddress& peer) {
  unsigned state = state_of(netlink, via);
  if (state == NUD_NONE || state == NUD_FAILED) {
    make_kernel_ask(netlink, via);
    state = state_of(netlink, via);
  }
  if (state != NUD_INCOMPLETE && state != NUD_FAILED) return true;
  // One dead gateway of several leaves the other paths.
  return via.address != peer && has_several_next_hops(netlink, peer);
}

}  // namespace spindrift::netlink
