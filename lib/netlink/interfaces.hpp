// The kernel's network interfaces.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "netlink/netlink.hpp"

namespace spindrift::netlink {

struct NetworkInterface {
  std::uint32_t index = 0;
  std::string name;
  std::string kind;  // "veth", "vlan", "tun" and so on; empty for hardware
  bool is_ethernet = false;
  bool is_running = false;
  bool is_promiscuous = false;
  wire::MacAddress mac{};
  std::uint32_t mtu = 0;
  std::uint32_t parent = 0;  // An 802.1Q interface has one, if that is in this namespace.
  wire::Vlan vlan = wire::Vlan::none;
  std::vector<wire::IpAddress> addresses;  // These can be used now, and will last.
};

/// The indices of an interface, under Vlan::none, and of the VLANs on it.
using VlanInterfaces = std::map<wire::Vlan, std::uint32_t>;

std::vector<NetworkInterface> read_interfaces(Netlink& netlink);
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

struct Prefix {
  wire::IpAddress address;
  std::uint8_t length = 0;
};

/// Throws if the kernel refuses.
void bring_up(const std::string& interface, const wire::MacAddress& mac, std::uint32_t mtu,
              const std::vector<Prefix>& addresses);

}  // namespace spindrift::netlink
