#include "netlink/sockets.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/un.h>

#include <bit>
#include <cstring>
#include <string>

#include "netlink/interfaces.hpp"
#include "os/error.hpp"
#include "os/process.hpp"
#include "wire/frame.hpp"

namespace spindrift::netlink {

SocketAddress::SocketAddress(const wire::IpAddress& address, std::uint16_t port,
                             std::uint32_t interface) {
  if (address.is_v4()) {
    const sockaddr_in v4{
        AF_INET, htons(port), {htonl(wire::Reader{address.on_wire().data()}.u32())}, {}};
    std::memcpy(&storage_, &v4, sizeof v4);
  } else {
    const sockaddr_in6 v6{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(address.bytes),
                          interface};
    std::memcpy(&storage_, &v6, sizeof v6);
  }
}

os::Descriptor open_udp_socket(bool is_v4) {
  os::Descriptor socket{
      ::socket(is_v4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  // This fails only on a socket that is bound.
  if (socket && !is_v4) try_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  return socket;
}

bool bind_to_port(const os::Descriptor& socket, bool is_v4, std::uint16_t port) {
  const SocketAddress any{is_v4 ? wire::IpAddress::v4(0) : wire::IpAddress{}, port, 0};
  return ::bind(socket.get(), any.get(), SocketAddress::size) == 0;
}

bool bind_to(const os::Descriptor& socket, const wire::IpAddress& address, std::uint16_t port,
             std::uint32_t interface) {
  return try_option(socket, address.is_v4() ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
                    address.is_v4() ? IP_FREEBIND : IPV6_FREEBIND, 1) &&
         (interface == 0 ||
          try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(interface))) &&
         ::bind(socket.get(), SocketAddress{address, port, interface}.get(), SocketAddress::size) ==
             0;
}

bool discard_arrivals(const os::Descriptor& socket) {
  sock_filter discard = BPF_STMT(BPF_RET | BPF_K, 0);
  return try_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &discard});
}

int ask_for_buffer(const os::Descriptor& socket, int forcing_option, int option, int bytes) {
  // Linux doubles what it is given.
  if (!try_option(socket, SOL_SOCKET, forcing_option, bytes / 2))
    try_option(socket, SOL_SOCKET, option, bytes / 2);
  socklen_t size = sizeof bytes;
  ::getsockopt(socket.get(), SOL_SOCKET, option, &bytes, &size);
  return bytes;
}

os::Descriptor hold_roce_port(const wire::IpAddress& address, std::uint32_t interface) {
  os::Descriptor socket = open_udp_socket(address.is_v4());
  const bool is_held = socket && discard_arrivals(socket) &&
                       try_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) &&
                       (address.is_v4() || try_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1)) &&
                       bind_to(socket, address, wire::roce_port, interface);
  if (!is_held) os::check(-1, "cannot hold UDP port 4791");
  return socket;
}

os::Descriptor join_group(const wire::IpAddress& group, std::uint32_t interface) {
  os::Descriptor socket{
      os::check(::socket(family_of(group), SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")};
  if (!try_option(socket, group.is_v4() ? int{IPPROTO_IP} : int{IPPROTO_IPV6}, MCAST_JOIN_GROUP,
                  group_req{interface, SocketAddress{group, 0, 0}.storage()})) {
    os::check(-1, "cannot join the group");
  }
  return socket;
}

sockaddr_un abstract_name(const std::string& prefix, const std::string& interface) {
  sockaddr_un name{AF_UNIX, {}};
  (prefix + "-" + std::to_string(index_of(interface)))
      .copy(&name.sun_path[1], sizeof name.sun_path - 1);
  return name;
}

os::Descriptor claim_interface(const std::string& interface) {
  const sockaddr_un name = abstract_name("spindrift-interface", interface);
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  os::Descriptor socket{
      os::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")};
  // It listens only so that others can ask the kernel whose it is.
  if (::bind(socket.get(), address, sizeof name) == 0 && ::listen(socket.get(), SOMAXCONN) == 0)
    return socket;
  ucred holder{};
  socklen_t size = sizeof holder;
  if (::connect(socket.get(), address, sizeof name) == 0)
    ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &holder, &size);
  fail(EBUSY, interface + " is held by " +
                  (holder.pid > 0 ? os::describe_process(holder.pid) : "another engine"));
}

}  // namespace spindrift::netlink
