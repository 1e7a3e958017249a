// rdma_cm's port numbers follow the rules of sockets, and all devices share them.
#pragma once

#include <cstdint>
#include <map>

#include "base/random.hpp"
#include "base/units.hpp"
#include "wire/address.hpp"

namespace spindrift::cm {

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
  Instant bound_at{};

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
  bool was_bound_after(Instant when, std::uint64_t service, const wire::IpAddress& address) const;

 private:
  std::multimap<std::uint64_t, const Binding*> bindings_;
};

}  // namespace spindrift::cm
