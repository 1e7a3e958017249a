#include "monitor/visitor.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "os/process.hpp"

namespace spindrift::monitor {
namespace {

/// One end of a TCP connection, in network byte order as sock_diag has it.
struct TcpEnd {
  std::uint8_t family = AF_UNSPEC;
  std::uint16_t port = 0;
  std::array<std::uint32_t, 4> address{};
};

TcpEnd end_of(const os::Descriptor& socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_in6 v6{};
  socklen_t size = sizeof v6;
  if (ask(socket.get(), reinterpret_cast<sockaddr*>(&v6), &size) != 0) return {};
  if (v6.sin6_family == AF_INET6) {
    const auto words = std::bit_cast<std::array<std::uint32_t, 4>>(v6.sin6_addr);
    if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) return {AF_INET, v6.sin6_port, {words.back()}};
    return {AF_INET6, v6.sin6_port, words};
  }
  sockaddr_in v4{};
  std::memcpy(&v4, &v6, sizeof v4);
  return {AF_INET, v4.sin_port, {v4.sin_addr.s_addr}};
}

}  // namespace

bool is_on_loopback(const os::Descriptor& listener) {
  const TcpEnd own = end_of(listener, ::getsockname);
  if (own.family == AF_INET)
    return ntohl(own.address.front()) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return own.address == std::bit_cast<std::array<std::uint32_t, 4>>(in6addr_loopback);
}

bool comes_from_operator(const os::Descriptor& connection) {
  const TcpEnd ours = end_of(connection, ::getsockname);
  const TcpEnd theirs = end_of(connection, ::getpeername);
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  request.body.sdiag_family = theirs.family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& wanted = request.body.id;
  wanted.idiag_sport = theirs.port;
  wanted.idiag_dport = ours.port;
  std::ranges::copy(theirs.address, std::begin(wanted.idiag_src));
  std::ranges::copy(ours.address, std::begin(wanted.idiag_dst));
  std::ranges::fill(wanted.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const os::Descriptor kernel{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
  if (::send(kernel.get(), &request, sizeof request, 0) < 0 ||
      ::recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return false;
  }
  // The kernel falls back to a listener on that port, and gives a closed socket user 0.
  return reply.body.idiag_state != TCP_LISTEN && reply.body.idiag_inode != 0 &&
         os::is_operator(reply.body.idiag_uid);
}

}  // namespace spindrift::monitor
