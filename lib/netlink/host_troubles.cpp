#include "netlink/host_troubles.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "transport/attributes.hpp"

namespace spindrift::netlink {
namespace {

/// A host may have hundreds of interfaces, and a line of the log names only so many.
constexpr std::size_t max_named = 4;

std::string first_few(std::vector<std::string> items) {
  const bool has_more = items.size() > max_named;
  items.resize(std::min(items.size(), max_named));
  return fmt::format("{}{}", fmt::join(items, ", "), has_more ? " and more" : "");
}

std::optional<wire::IpAddress> routable_outside(const NetworkInterface& interface,
                                                const std::vector<wire::IpAddress>& served) {
  for (const wire::IpAddress& address : interface.addresses) {
    if (is_routable(address) && std::ranges::count(served, address) == 0) return address;
  }
  return {};
}

/// Such an interface's addresses are all served, if only by tenants that the asker may not see.
bool is_always_served(const PortOnHost& port, const NetworkInterface& interface) {
  return &interface == &port.interface ||
         (interface.parent == port.interface.index &&
          (!port.sends_frames || interface.mac == port.interface.mac));
}

std::optional<net::Trouble> unserved_addresses(const PortOnHost& port,
                                               const std::vector<wire::IpAddress>& served) {
  const Topology::List uppers = port.host.above(port.interface);
  std::vector<std::string> found;
  std::string example;
  for (const NetworkInterface& each : port.host.all()) {
    const auto address = routable_outside(each, served);
    if (!address || !each.is_up || is_always_served(port, each) ||
        (!has_no_link(each) && std::ranges::count(uppers, &each) == 0))
      continue;
    found.push_back(fmt::format("{} on {}", address->to_string(), each.name));
    if (example.empty()) example = each.name;
  }
  if (found.empty()) return {};
  return net::Trouble{
      fmt::format("the device on {} does not have {}", port.interface.name, first_few(found)),
      fmt::format("if peers use such an address, name its interface: --iface {}", example)};
}

/// What a peer sends to another adapter never reaches a port that DPDK owns.
std::optional<net::Trouble> arp_flux(const PortOnHost& port) {
  std::vector<std::string> rivals;
  for (const NetworkInterface* each : port.host.arp_rivals_of(port.interface)) {
    constexpr int ignores_only_host_scope = 3;
    const int ignoring = ipv4_setting(each->name, "arp_ignore");
    if (each->lower != port.interface.index &&
        (ignoring == 0 || ignoring == ignores_only_host_scope))
      rivals.push_back(each->name);
  }
  if (rivals.empty()) return {};
  return net::Trouble{
      fmt::format("ARP requests for the addresses of {} may be answered by {}, and DPDK does not "
                  "get the frames that then go to that MAC address",
                  port.interface.name, first_few(rivals)),
      "`sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2` here, and `ip "
      "neighbour flush all` on the peers"};
}

std::optional<net::Trouble> shared_bond(const PortOnHost& port) {
  const NetworkInterface* bond = port.host.master_of(port.interface);
  if (bond == nullptr || !is_bond(*bond) ||
      std::ranges::count(port.host.all(), bond->index, &NetworkInterface::master) < 2)
    return {};
  return net::Trouble{
      fmt::format("{} is one member of {}, and this driver does not get the others' frames",
                  port.interface.name, bond->name),
      fmt::format("--iface {}, or the driver socket", bond->name)};
}

}  // namespace

int ipv4_setting(const std::string& interface, const char* name) {
  const auto read = [&](const std::string& scope) {
    int value = 0;
    std::ifstream{fmt::format("/proc/sys/net/ipv4/conf/{}/{}", scope, name)} >> value;
    return value;
  };
  return std::max(read("all"), read(interface));
}

std::optional<net::Trouble> why_down(const PortOnHost& port, std::size_t sealing_overhead) {
  const std::size_t min_mtu =
      transport::mtu_bytes(IBV_MTU_256) + wire::max_ip_overhead + sealing_overhead;
  for (const NetworkInterface* each = &port.interface; each != nullptr;
       each = port.host.master_of(*each)) {
    const std::string& name = each->name;
    const NetworkInterface* lower = port.host.find(each->lower);
    for (const NetworkInterface* needed : {each, lower}) {
      if (needed != nullptr && !needed->is_up)
        return {{needed->name + " is set down", fmt::format("ip link set {} up", needed->name)}};
    }
    if (!each->is_running)
      return {{name + " has no carrier", "check the cable, and that its other end is up"}};
    if (each->mtu < min_mtu) {
      return {{fmt::format("{} has MTU {}, and RoCE needs {}", name, each->mtu, min_mtu),
               fmt::format("ip link set {} mtu 1500", name)}};
    }
  }
  return {};
}

std::optional<net::Trouble> why_no_address(const PortOnHost& port) {
  if (std::ranges::any_of(port.addresses, is_routable) || port.interface.is_loopback) return {};
  const std::string& name = port.interface.name;
  const std::string lack =
      name + (port.addresses.empty() ? " has no address" : " has only a link-local address");
  const Topology::List uppers = port.host.above(port.interface);
  const Topology::List link = port.host.on_link_of(port.interface);
  const Topology::List lowers = port.host.below(port.interface);
  for (const Topology::List* related : {&uppers, &link, &lowers}) {
    for (const NetworkInterface* each : *related) {
      const auto address = routable_outside(*each, {});
      if (!address) continue;
      if (is_always_served(port, *each)) return {};
      const std::string cause =
          fmt::format("{}, and {} is on {}", lack, address->to_string(), each->name);
      if (!each->is_up)
        return {{cause + ", which is set down", fmt::format("ip link set {} up", each->name)}};
      return {{cause, "name that interface: --iface " + each->name}};
    }
  }
  std::vector<std::string> others;
  for (const NetworkInterface& each : port.host.all()) {
    if (&each != &port.interface && routable_outside(each, {})) others.push_back(each.name);
  }
  const NetworkInterface* master = port.host.master_of(port.interface);
  return {{lack,
           fmt::format("ip address add ADDRESS dev {}{}", master != nullptr ? master->name : name,
                       others.empty() ? "" : ", or name one that has one: " + first_few(others))}};
}

std::vector<net::Trouble> hazards_of(const PortOnHost& port,
                                     const std::vector<wire::IpAddress>& served) {
  std::vector<net::Trouble> found;
  const auto add = [&](std::optional<net::Trouble> trouble) {
    if (trouble) found.push_back(std::move(*trouble));
  };
  if (std::ranges::any_of(port.addresses, is_routable)) add(unserved_addresses(port, served));
  if (port.owns_adapter) add(arp_flux(port));
  if (port.sends_frames) add(shared_bond(port));
  return found;
}

}  // namespace spindrift::netlink
