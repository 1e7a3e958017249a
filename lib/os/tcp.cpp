#include "os/tcp.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <memory>
#include <stdexcept>

#include "os/error.hpp"

namespace spindrift::os {
namespace {

void enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

/// A socket for the first of the host's addresses that `use` succeeds with.
Descriptor first_usable(const std::string& host, std::uint16_t port, const std::string& purpose,
                        auto&& use) {
  const std::string what = "cannot " + purpose + " " + host + " port " + std::to_string(port);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error =
          ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw std::runtime_error(what + ": " + ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> all{found, ::freeaddrinfo};
  int error = 0;
  for (; found != nullptr; found = found->ai_next) {
    Descriptor socket{::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (socket && use(socket, *found)) {
      // A listener hands these down.
      enable(socket, IPPROTO_TCP, TCP_NODELAY);
      enable(socket, SOL_SOCKET, SO_KEEPALIVE);
      return socket;
    }
    error = errno;
  }
  fail(error, what);
}

}  // namespace

Descriptor listen_on(const std::string& host, std::uint16_t port) {
  const bool has_ipv6 = bool{Descriptor{::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)}};
  const char* everywhere = has_ipv6 ? "::" : "0.0.0.0";
  return first_usable(host.empty() ? everywhere : host, port, "listen on",
                      [](const Descriptor& socket, const addrinfo& address) {
                        enable(socket, SOL_SOCKET, SO_REUSEADDR);
                        return ::bind(socket.get(), address.ai_addr, address.ai_addrlen) == 0 &&
                               ::listen(socket.get(), SOMAXCONN) == 0;
                      });
}

Descriptor connect_to(const std::string& host, std::uint16_t port) {
  return first_usable(host, port, "reach", [](const Descriptor& socket, const addrinfo& address) {
    return ::connect(socket.get(), address.ai_addr, address.ai_addrlen) == 0;
  });
}

std::uint16_t port_of(const Descriptor& listener) {
  sockaddr_in6 address{};  // IPv4's has its port in the same place
  socklen_t size = sizeof address;
  check(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin6_port);
}

}  // namespace spindrift::os
