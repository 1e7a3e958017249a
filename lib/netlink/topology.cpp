#include "netlink/topology.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <bit>

namespace spindrift::netlink {
namespace {

bool is_stacked_on(const NetworkInterface& upper, const NetworkInterface& lower) {
  return upper.lower == lower.index || lower.master == upper.index;
}

}  // namespace

bool is_routable(const wire::IpAddress& address) {
  if (address.is_v4()) return address.on_wire().front() != IN_LOOPBACKNET;
  return !address.is_link_local() && address != std::bit_cast<wire::IpAddress>(in6addr_loopback);
}

bool has_no_link(const NetworkInterface& interface) {
  return interface.is_loopback || interface.kind == "dummy";
}

bool is_bond(const NetworkInterface& interface) {
  return interface.kind == "bond" || interface.kind == "team";
}

const NetworkInterface* Topology::find(std::uint32_t index) const {
  const auto found = std::ranges::find(all_, index, &NetworkInterface::index);
  return found != all_.end() ? &*found : nullptr;
}

const NetworkInterface* Topology::master_of(const NetworkInterface& interface) const {
  const NetworkInterface* master = find(interface.master);
  return master != nullptr && (master->kind == "bridge" || is_bond(*master)) ? master : nullptr;
}

std::uint32_t Topology::vrf_of(const NetworkInterface& interface) const {
  const NetworkInterface* master = find(interface.master);
  return master != nullptr && master->kind == "vrf" ? master->index : 0;
}

Topology::List Topology::gather(const NetworkInterface& first, auto&& leads_to) const {
  List found{&first};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const NetworkInterface& each : all_) {
      if (leads_to(*found[next], each) && std::ranges::count(found, &each) == 0)
        found.push_back(&each);
    }
  }
  return found;
}

Topology::List Topology::above(const NetworkInterface& interface) const {
  return gather(interface,
                [](const auto& from, const auto& to) { return is_stacked_on(to, from); });
}

Topology::List Topology::below(const NetworkInterface& interface) const {
  return gather(interface, is_stacked_on);
}

Topology::List Topology::on_link_of(const NetworkInterface& interface) const {
  const auto shares_link = [](const NetworkInterface& upper, const NetworkInterface& lower) {
    return is_stacked_on(upper, lower) && upper.kind != "vlan" && upper.kind != "macsec" &&
           upper.kind != "vrf";
  };
  return gather(interface, [&](const auto& from, const auto& to) {
    return shares_link(from, to) || shares_link(to, from);
  });
}

Topology::List Topology::arp_rivals_of(const NetworkInterface& interface) const {
  const List link = on_link_of(interface);
  const auto is_in_a_subnet = [&](const wire::IpAddress& address) {
    return address.is_v4() && std::ranges::any_of(interface.subnets, [&](const Prefix& subnet) {
             return subnet.contains(address);
           });
  };
  List rivals;
  for (const NetworkInterface& each : all_) {
    if (&each != &interface && each.is_ethernet && each.is_up && !has_no_link(each) &&
        each.master == interface.master &&
        (std::ranges::count(link, &each) > 0 ||
         std::ranges::any_of(each.addresses, is_in_a_subnet)))
      rivals.push_back(&each);
  }
  return rivals;
}

}  // namespace spindrift::netlink
