// The application gets a true netlink socket, of the family that has no end in the kernel, and each
// answer is sent from that socket to itself. So every call but sending is left to the kernel.
#include "provider/shim/netlink.hpp"

#include <linux/netlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <span>

#include "provider/shim/hidden.hpp"
#include "provider/shim/nldev.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

constinit std::atomic<bool> has_given_netlink{false};

constexpr std::size_t max_request = 1024;

/// A message with no address goes to the kernel.
bool may_be_for_kernel(const void* address, socklen_t size) {
  if (!has_given_netlink.load(std::memory_order_relaxed)) return false;
  if (address == nullptr || size == 0) return true;
  sockaddr_nl to{};
  if (size < sizeof to) return false;
  std::memcpy(&to, address, sizeof to);
  return to.nl_family == AF_NETLINK && to.nl_pid == 0;
}

/// It makes no system call, since every write comes here.
bool begins_request(const void* first, std::size_t first_size, std::size_t size) {
  nlmsghdr header{};
  if (first == nullptr || first_size < sizeof header || size > max_request) return false;
  std::memcpy(&header, first, sizeof header);
  return header.nlmsg_len >= sizeof header && header.nlmsg_len <= size &&
         NLMSG_ALIGN(header.nlmsg_len) >= size && (header.nlmsg_flags & NLM_F_REQUEST) != 0;
}

bool is_given_netlink(int descriptor) {
  const auto option = [&](int name) {
    int value = -1;
    socklen_t size = sizeof value;
    ::getsockopt(descriptor, SOL_SOCKET, name, &value, &size);
    return value;
  };
  return option(SO_DOMAIN) == AF_NETLINK && option(SO_PROTOCOL) == NETLINK_USERSOCK;
}

/// Returns the socket's port. From then on no other socket can send to it.
std::uint32_t connect_to_itself(int descriptor) {
  sockaddr_nl own{AF_NETLINK, 0, 0, 0};
  sockaddr_nl peer = own;
  socklen_t size = sizeof own;
  auto* address = reinterpret_cast<sockaddr*>(&own);
  // This takes a port only if the application has not.
  [[maybe_unused]] int result = ::bind(descriptor, address, size);
  ::getsockname(descriptor, address, &size);
  ::getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size);
  if (peer.nl_pid == own.nl_pid) return own.nl_pid;
  own.nl_groups = 0;
  result = ::connect(descriptor, address, size);
  while (::recv(descriptor, nullptr, 0, MSG_DONTWAIT) >= 0) continue;
  return own.nl_pid;
}

/// Returns the size of the request that it has answered, or 0.
std::size_t answer_gathered(int descriptor, std::span<const iovec> parts) {
  std::size_t size = 0;
  for (const iovec& part : parts) size += std::min(part.iov_len, max_request + 1);
  if (parts.empty() || !begins_request(parts[0].iov_base, parts[0].iov_len, size)) return 0;
  std::array<char, max_request> request{};
  void* end = request.data();
  for (const iovec& part : parts) {
    if (part.iov_len > 0) end = ::mempcpy(end, part.iov_base, part.iov_len);
  }
  return answer_netlink(descriptor, request.data(), size) ? size : 0;
}

}  // namespace

SPINDRIFT_HOOK(int, socket, (int domain, int type, int protocol)) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || tree_root() == nullptr)
    return real_socket.get()(domain, type, protocol);
  // libibverbs begins each listing so, and a copy that was loaded late does not know the provider.
  if (const Hooks* provider = hooks()) provider->on_listing();
  // Where this fails libibverbs reads the tree itself, as on a kernel without RDMA.
  if (!has_engine()) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  has_given_netlink = true;
  return real_socket.get()(domain, type, NETLINK_USERSOCK);
}

SPINDRIFT_HOOK(ssize_t, send, (int descriptor, const void* data, std::size_t size, int flags)) {
  if (answer_netlink(descriptor, data, size)) return static_cast<ssize_t>(size);
  return real_send.get()(descriptor, data, size, flags);
}

SPINDRIFT_HOOK(ssize_t, sendto,
               (int descriptor, const void* data, std::size_t size, int flags, const sockaddr* to,
                socklen_t to_size)) {
  if (may_be_for_kernel(to, to_size) && answer_netlink(descriptor, data, size))
    return static_cast<ssize_t>(size);
  return real_sendto.get()(descriptor, data, size, flags, to, to_size);
}

SPINDRIFT_HOOK(ssize_t, sendmsg, (int descriptor, const msghdr* message, int flags)) {
  // Without a copy, a part may be an offset into a device's memory.
  if (message != nullptr && (flags & MSG_ZEROCOPY) == 0 &&
      may_be_for_kernel(message->msg_name, message->msg_namelen)) {
    if (const std::size_t size =
            answer_gathered(descriptor, {message->msg_iov, message->msg_iovlen}))
      return static_cast<ssize_t>(size);
  }
  return real_sendmsg.get()(descriptor, message, flags);
}

bool answer_netlink(int descriptor, const void* data, std::size_t size) {
  if (!has_given_netlink.load(std::memory_order_relaxed) || !begins_request(data, size, size))
    return false;
  const KeptErrno kept;
  if (!is_given_netlink(descriptor)) return false;
  nlmsghdr header{};
  std::memcpy(&header, data, sizeof header);
  const std::span attributes{static_cast<const char*>(data) + sizeof header,
                             header.nlmsg_len - sizeof header};
  answer_nldev(header, attributes, connect_to_itself(descriptor), descriptor);
  return true;
}

}  // namespace spindrift::shim
