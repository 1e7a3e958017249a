// rdma_cm's port numbers follow the rules of sockets, and all devices share them.
#pragma once

#include <cstdint>
#include <map>

#include "base/random.hpp"
#include "wire/address.hpp"

namespace spindrift::cm {

inline constexpr wire::IpAddress v4_loopback{
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};
inline constexpr wire::IpAddress v6_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

inline bool is_loopback(const wire::IpAddress& address) {
  return address == v4_loopback || address == v6_loopback;
}

struct SocketAddress {
  wire::IpAddress ip{};
  std::uint16_t port = 0;
  std::uint32_t scope = 0;  // It names the interface of a link-local address.

  bool is_any() const { return ip == wire::IpAddress{} || ip == wire::IpAddress::v4(0); }
};

/// In the RDMA IP CM service, a service id is a port space followed by a port.
enum class PortSpace : std::uint16_t { ipoib = 0x0002, tcp = 0x0106, udp = 0x0111, ib = 0x013f };

class Identifier;

/// A binding is an identifier's claim on a port.
struct Binding {
  Identifier* owner = nullptr;
  PortSpace space{};
  SocketAddress address{};
  bool reuses_address = false;
  bool is_v6_only = false;
  bool is_listening = false;

  std::uint64_t service() const {
    return std::uint64_t{static_cast<std::uint16_t>(space)} << 16 | address.port;
  }
  bool covers(const wire::IpAddress& ip) const;
};

class Ports {
 public:
  /// Picks a port if the binding has none. Throws if the port is taken.
  void add(Binding& binding, Random& random);
  void remove(const Binding& binding);
  /// Throws if the binding conflicts with another.
  void check(const Binding& binding) const;
  std::size_t listener_count() const;
  Identifier* listener_for(std::uint64_t service, const wire::IpAddress& address) const;

 private:
  std::multimap<std::uint64_t, const Binding*> bindings_;
};

}  // namespace spindrift::cm
