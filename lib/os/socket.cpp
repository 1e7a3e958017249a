#include "os/socket.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "os/error.hpp"
#include "os/message_header.hpp"
#include "os/poller.hpp"

namespace spindrift::os {
namespace {

constexpr int socket_type = SOCK_SEQPACKET | SOCK_CLOEXEC;

Descriptor open_in(const std::string& directory, const std::string& name, int type,
                   int (*attach)(int, const sockaddr*, socklen_t)) {
  const std::string what = directory + "/" + name;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  // Only a path that does not fit goes through /proc, which a process may be without.
  Descriptor parent;
  if (what.size() >= sizeof address.sun_path) {
    parent = Descriptor{
        check(::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), what.c_str())};
  }
  (parent ? path_of(parent.get()) + "/" + name : what)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Descriptor socket{check(::socket(AF_UNIX, type, 0), "socket")};
  check(retrying([&] {
          return attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
        }),
        what.c_str());
  return socket;
}

}  // namespace

Descriptor listen_in(const std::string& directory, const std::string& name) {
  Descriptor socket = open_in(directory, name, socket_type | SOCK_NONBLOCK, ::bind);
  check(::listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

Descriptor connect_in(const std::string& directory, const std::string& name) {
  return open_in(directory, name, socket_type, ::connect);
}

std::error_code try_connect_in(const std::string& directory, const std::string& name) {
  try {
    connect_in(directory, name);
    return {};
  } catch (const std::system_error& error) {
    return error.code();
  }
}

std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, socket_type, 0, ends.data()), "socketpair");
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

void tell_service_manager(std::string_view state) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size = std::string_view{name}.copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  const Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!socket) return;
  ::sendto(socket.get(), state.data(), state.size(), MSG_DONTWAIT,
           reinterpret_cast<const sockaddr*>(&address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size));
}

ucred credentials_of(const Descriptor& socket) {
  ucred who{};
  socklen_t size = sizeof who;
  check(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &who, &size), "getsockopt");
  return who;
}

bool has_hung_up(int socket, std::chrono::milliseconds wait) {
  pollfd state{socket, POLLRDHUP, 0};
  return poll_within({&state, 1}, wait) > 0 && (state.revents & POLLRDHUP) != 0;
}

void send_message(const Descriptor& socket, std::span<const std::byte> message,
                  std::span<const int> descriptors) {
  MessageHeader<max_descriptors> header{message, descriptors};
  check(retrying([&] { return ::sendmsg(socket.get(), header.get(), MSG_NOSIGNAL); }), "sendmsg");
}

Received receive_message(const Descriptor& socket, std::span<std::byte> into) {
  MessageHeader<max_descriptors> header{into};
  Received received;
  received.descriptors.reserve(max_descriptors);
  received.size = static_cast<std::size_t>(
      check(retrying([&] { return ::recvmsg(socket.get(), header.get(), MSG_CMSG_CLOEXEC); }),
            "recvmsg"));
  header.take_descriptors(received.descriptors);
  return received;
}

}  // namespace spindrift::os
