// The kernel's network interfaces.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "netlink/netlink.hpp"

namespace spindrift::netlink {

struct Prefix {
  wire::IpAddress address;
  std::uint8_t length = 0;

  bool operator==(const Prefix&) const = default;
  bool contains(const wire::IpAddress& other) const;
};

struct NetworkInterface {
  std::uint32_t index = 0;
  std::string name;
  std::string kind;  // "veth", "vlan", "tun" and so on; empty for hardware
  bool is_ethernet = false;
  bool is_loopback = false;
  bool is_up = false;
  bool is_running = false;  // It is up, and has a carrier.
  bool is_promiscuous = false;
  wire::MacAddress mac{};
  std::uint32_t mtu = 0;
  std::uint32_t parent = 0;  // An 802.1Q interface has one, if that is in this namespace.
  wire::Vlan vlan = wire::Vlan::none;
  // A VLAN, a macvlan and their like are stacked on this one, if that is in this namespace.
  std::uint32_t lower = 0;
  std::uint32_t master = 0;                // This is its bridge, bond, team or VRF.
  std::vector<wire::IpAddress> addresses;  // These can be used now, and will last.
  std::vector<Prefix> subnets;             // Each address has one.
};

std::vector<NetworkInterface> read_interfaces(Netlink& netlink);
/// This also knows alternative names, of any length. Returns 0 if no interface has the name.
std::uint32_t index_of(Netlink& netlink, const std::string& name);
std::uint32_t index_of(const std::string& name);
std::optional<NetworkInterface> find_interface(const std::string& name);
/// An interface can be renamed. The name is empty if it has gone.
std::string name_of(std::uint32_t interface);

/// Unlike sysfs, this always speaks of the caller's network namespace.
bool ask_ethtool(const std::string& interface, void* command);
/// Returns none while the link is down, and for many virtual interfaces.
std::optional<BitRate> speed_of(const std::string& interface);
/// Returns how many channels both receive and send, which is one if the driver does not say.
std::uint16_t channels_of(const std::string& interface);
/// Returns how many queues the frames that arrive are spread over.
std::uint16_t receive_queues_of(const std::string& interface);

/// Throws if the kernel refuses.
void bring_up(const std::string& interface, const wire::MacAddress& mac, std::uint32_t mtu,
              const std::vector<Prefix>& addresses);
/// Throws if the kernel refuses. The interface may have the address already.
void add_address(const std::string& interface, const Prefix& prefix);
/// The interface need not have it.
void remove_address(const std::string& interface, const Prefix& prefix);

}  // namespace spindrift::netlink
