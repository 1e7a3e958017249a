// Ordinary sockets, with which the kernel is made to do its part for RoCE.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>

#include "os/descriptor.hpp"
#include "wire/address.hpp"

namespace spindrift::netlink {

class SocketAddress {
 public:
  SocketAddress(const wire::IpAddress& address, std::uint16_t port, std::uint32_t interface);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  const sockaddr_storage& storage() const { return storage_; }
  static constexpr socklen_t size = sizeof(sockaddr_storage);

 private:
  sockaddr_storage storage_{};
};

// When these fail they return none, or false, and leave the cause in errno.
/// The socket does not block, and is for one family only.
os::Descriptor open_udp_socket(bool is_v4);
bool try_option(const os::Descriptor& socket, int level, int name, const auto& value) {
  return ::setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}
/// Binds the socket to the UDP port on every address.
bool bind_to_port(const os::Descriptor& socket, bool is_v4, std::uint16_t port);
/// Binds the socket to an address, which may be gone again by now, and unless `interface` is 0 to
/// what arrives on that.
bool bind_to(const os::Descriptor& socket, const wire::IpAddress& address, std::uint16_t port,
             std::uint32_t interface);
bool discard_arrivals(const os::Descriptor& socket);

/// Goes past the host's limit where the process may. Sizes are as the kernel counts, with its
/// overhead. Returns the size that the buffer now has.
int ask_for_buffer(const os::Descriptor& socket, int forcing_option, int option, int bytes);

/// Opens a socket on an address's UDP port for RoCE that discards everything, so that the kernel,
/// which sees our frames too, does not answer "port unreachable". Throws if another program holds
/// that UDP port.
os::Descriptor hold_roce_port(const wire::IpAddress& address, std::uint32_t interface);

/// While the socket is open, the interface's filter and the switches let the group's frames in.
os::Descriptor join_group(const wire::IpAddress& group, std::uint32_t interface);

/// Returns the name of a socket that stands for an interface. It belongs to the network namespace,
/// and goes with its holder.
sockaddr_un abstract_name(const std::string& prefix, const std::string& interface);
/// While the socket is open, no other engine can claim the interface. Throws EBUSY, naming the
/// holder.
os::Descriptor claim_interface(const std::string& interface);

}  // namespace spindrift::netlink
