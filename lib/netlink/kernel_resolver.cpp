#include "netlink/kernel_resolver.hpp"

#include <algorithm>
#include <climits>

#include "netlink/sockets.hpp"
#include "os/alarm.hpp"

namespace spindrift::netlink {
namespace {

/// Each question takes system calls, during which the control thread serves nobody.
constexpr std::size_t questions_at_once = 16;

/// A tunnel has no MAC address, and a device's GUID comes from one. This makes up a locally
/// administered one, which is the same at each start and unlikely to be another host's.
wire::MacAddress stand_in_mac(const NetworkInterface& interface) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  std::string identity = std::string{host.data()} + '/' + interface.name;
  if (!interface.addresses.empty()) identity += '/' + interface.addresses.front().to_string();
  wire::MacAddress mac{0x02};
  const std::uint64_t hash = std::hash<std::string>{}(identity);
  std::memcpy(&mac[1], &hash, mac.size() - 1);
  return mac;
}

std::map<wire::Vlan, NetworkInterface> own_interfaces(const PortFacts& facts,
                                                      const std::vector<NetworkInterface>& all) {
  std::map<wire::Vlan, NetworkInterface> own;
  for (const NetworkInterface& each : all) {
    if (each.index == facts.interface) {
      own[wire::Vlan::none] = each;
    } else if (each.parent == facts.interface && each.vlan != wire::Vlan::none) {
      own[each.vlan] = each;
    }
  }
  return own;
}

}  // namespace

net::LinkState link_state_of(const PortFacts& facts, const std::vector<NetworkInterface>& all,
                             net::LinkState link) {
  const auto interfaces = own_interfaces(facts, all);
  link.is_up = false;
  link.addresses.clear();
  const auto base = interfaces.find(wire::Vlan::none);
  if (base == interfaces.end()) return link;

  link.interface = base->second.name;
  if (base->second.mac != wire::MacAddress{}) {
    link.mac = base->second.mac;
  } else if (link.mac == wire::MacAddress{}) {
    link.mac = stand_in_mac(base->second);
  }
  link.frame_limit =
      static_cast<std::uint16_t>(std::min<std::uint32_t>(base->second.mtu, facts.frame_limit));
  const auto mtu = net::max_mtu_within(link.frame_limit, facts.sealing_overhead);
  link.mtu = mtu.value_or(IBV_MTU_256);
  link.is_up = base->second.is_running && mtu;
  const std::optional<BitRate> rate = facts.rate();
  link.rate = rate.value_or(facts.assumed_rate);
  link.is_rate_assumed = !rate;
  for (const auto& [vlan, interface] : interfaces) {
    // A port that takes frames would not take those for another MAC address.
    if (!facts.kernel_routes && interface.mac != link.mac) continue;
    for (const wire::IpAddress& address : interface.addresses) {
      if (facts.has_address(address)) link.addresses.push_back({{address, vlan}, interface.name});
    }
  }
  return link;
}

net::LinkState KernelResolver::follow(const std::vector<NetworkInterface>& all) {
  interfaces_ = own_interfaces(facts_, all);
  tell_port_of_interfaces();
  return link_state_of(facts_, all, device_ != nullptr ? device_->link_state() : net::LinkState{});
}

void KernelResolver::tell_port_of_interfaces() {
  VlanInterfaces indices;
  for (const auto& [vlan, interface] : interfaces_) indices[vlan] = interface.index;
  if (!facts_.on_interfaces || indices == told_to_port_) return;
  facts_.on_interfaces(indices, services_.engine.control());
  told_to_port_ = std::move(indices);
}

// ---- Next hops

engine::Device* KernelResolver::local_device(const wire::AddressPair& ends) const {
  for (const auto& device : services_.engine.devices()) {
    if (device_->has_short_cut_to(*device, ends)) return device.get();
  }
  return nullptr;
}

std::optional<Route> KernelResolver::route_for(const wire::AddressPair& ends) const {
  const auto interface = interfaces_.find(ends.local.vlan);
  if (interface == interfaces_.end()) return {};
  return find_route(services_.netlink, ends.peer, ends.local.ip, interface->second.index);
}

KernelResolver::Peer KernelResolver::resolve(const wire::AddressPair& ends) const {
  if (engine::Device* local = local_device(ends)) {
    return {.hop = net::NextHop{.local = local}, .is_fresh = true};
  }
  const auto route = route_for(ends);
  if (!route) return {};
  if (facts_.kernel_routes) return {.hop = net::NextHop{}, .is_fresh = true};
  const NeighbourEntry entry = use_neighbour(services_.netlink, route->via);
  return {route->via, entry.mac ? std::optional{net::NextHop{*entry.mac}} : std::nullopt,
          entry.is_fresh};
}

void KernelResolver::change(const wire::AddressPair& ends, const Peer& peer) {
  if (std::exchange(peers_[ends], peer).hop == peer.hop) return;
  device_->learn(ends, peer.hop);
}

std::optional<net::NextHop> KernelResolver::find_next_hop(const wire::AddressPair& ends) {
  questions_.push(ends);
  os::ring(services_.alarm);
  return {};
}

void KernelResolver::answer_questions() {
  // No core asks twice, so a question stays in the queue until it has been answered.
  for (std::size_t count = 0; questions_.front() != nullptr; ++count, questions_.pop()) {
    if (count == questions_at_once) return os::ring(services_.alarm);
    const wire::AddressPair& ends = *questions_.front();
    peers_.erase(ends);  // Another core may know the answer, but this one does not.
    change(ends, resolve(ends));
  }
}

void KernelResolver::on_neighbour(const NeighbourEntry& entry) {
  if (entry.mac) device_->manager().on_some_neighbour();
  const auto hop = entry.mac ? std::optional{net::NextHop{*entry.mac}} : std::nullopt;
  for (const auto& [ends, peer] : peers_) {
    if (peer.via == entry.neighbour) change(ends, {peer.via, hop, entry.is_fresh});
  }
}

void KernelResolver::on_routes_changed() {
  for (const auto& [ends, peer] : peers_) change(ends, resolve(ends));
}

void KernelResolver::review() {
  const net::NextHops::Census census = device_->review_next_hops();
  std::erase_if(peers_, [&](const auto& entry) { return !census.known.contains(entry.first); });
  for (const wire::AddressPair& ends : census.used) {
    if (!peers_[ends].is_fresh) change(ends, resolve(ends));
  }
}

// ---- For applications

std::optional<wire::LocalAddress> KernelResolver::source_for(const wire::IpAddress& peer,
                                                             std::uint32_t scope) {
  // The kernel's route to another tenant would lead to its loopback interface.
  for (const wire::LocalAddress& address : device_->addresses()) {
    if (!peer.is_link_local() && !address.ip.is_link_local() &&
        address.ip.is_v4() == peer.is_v4() && local_device({address, peer}) != nullptr) {
      return address;
    }
  }
  const bool is_scoped = peer.is_link_local() && scope != 0;
  const auto route = is_scoped ? std::nullopt : find_route(services_.netlink, peer, {}, 0);
  const std::uint32_t exit = is_scoped ? scope : route.value_or(Route{}).via.interface;
  std::optional<wire::LocalAddress> chosen;
  for (const wire::LocalAddress& address : device_->addresses()) {
    const auto interface = interfaces_.find(address.vlan);
    if (interface == interfaces_.end() || interface->second.index != exit) continue;
    if (route && route->source == address.ip) return address;
    if (!chosen && address.ip.is_v4() == peer.is_v4() &&
        address.ip.is_link_local() == peer.is_link_local()) {
      chosen = address;
    }
  }
  return chosen;
}

bool KernelResolver::has_route(const wire::AddressPair& ends) {
  return ends.peer.is_multicast() || local_device(ends) != nullptr || route_for(ends);
}

void KernelResolver::set_membership(const wire::IpAddress& group, bool is_member) {
  groups_.erase(group);
  if (!is_member) return;
  std::multimap<wire::IpAddress, os::Descriptor> joined;
  for (const auto& [vlan, interface] : interfaces_) {
    if (std::ranges::count(interface.addresses, group.is_v4(), &wire::IpAddress::is_v4) > 0) {
      joined.emplace(group, join_group(group, interface.index));
    }
  }
  groups_.merge(joined);
}

void KernelResolver::diagnose(const net::Silence& silence) {
  services_.engine.control().post(diagnoses_, [this, silence] {
    // The log names that cause already.
    if (device_->keys().exchange().has_trouble_with(silence.ends)) return;
    const auto index = device_->gids().index_of(silence.ends.local);
    const net::Gid* gid = index ? device_->gids().at(*index) : nullptr;
    services_.diagnoser.submit({silence, device_->config().name,
                                gid != nullptr ? gid->interface : device_->link_state().interface,
                                facts_.sealing_overhead});
  });
}

}  // namespace spindrift::netlink
