#include "netlink/kernel_resolver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <set>

#include "netlink/sockets.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"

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

}  // namespace

net::LinkState link_state_of(const PortFacts& facts, const Topology& host,
                             const Attachment& attachment, net::LinkState link) {
  link.is_up = false;
  link.addresses.clear();
  const NetworkInterface* named = host.find(attachment.interface);
  if (named == nullptr) return link;

  link.interface = named->name;
  if (attachment.mac != wire::MacAddress{}) {
    link.mac = attachment.mac;
  } else if (link.mac == wire::MacAddress{}) {
    link.mac = stand_in_mac(*named);
  }
  link.other_macs = attachment.other_macs;
  link.frame_limit =
      static_cast<std::uint16_t>(std::min<std::uint32_t>(attachment.mtu, facts.frame_limit));
  const auto mtu = net::max_mtu_within(link.frame_limit, facts.sealing_overhead);
  link.mtu = mtu.value_or(IBV_MTU_256);
  link.is_up = attachment.is_running && mtu;
  const std::optional<BitRate> rate = facts.rate();
  link.rate = rate.value_or(facts.assumed_rate);
  link.is_rate_assumed = !rate;
  for (const ServedAddress& each : attachment.addresses) {
    if (facts.has_address(each.address.ip))
      link.addresses.push_back({each.address, each.interface});
  }
  return link;
}

// ---- Interfaces

net::LinkState KernelResolver::follow(const Topology& host) {
  if (parent_ == nullptr) tell_port(find_attachment(host));
  for (const auto& [group, sockets] : groups_) {
    try {
      join(group);
    } catch (const std::system_error& error) {
      os::log(fmt::format("{}: {}: {}", device_->config().name, group.to_string(), error.what()));
    }
  }
  net::LinkState link = link_state_of(
      facts_, host, attachment(), device_ != nullptr ? device_->link_state() : net::LinkState{});
  const KernelResolver& owner = parent_ != nullptr ? *parent_ : *this;
  link.trouble = owner.trouble_;
  // A socket port that lacks one address's sockets still has the others'.
  if (link.trouble && !facts_.kernel_routes) link.is_up = false;
  if (attachment().interface != 0) return link;
  if (facts_.name.empty()) {
    link.trouble = {link.interface + " has gone", "start the daemon again"};
  } else if (owner.is_refused_claim_) {
    link.trouble = {facts_.name + " is back, but another engine has taken it", "stop that engine"};
  } else {
    link.trouble = {facts_.name + " has gone",
                    "make an interface of that name again, and it is served at once"};
  }
  return link;
}

void KernelResolver::on_departure(std::uint32_t interface) {
  if (interface == own_.interface) ++departures_;
}

Attachment KernelResolver::find_attachment(const Topology& host) {
  // An interface is one device's, so a claim keeps other engines and this one's other devices off.
  std::set<std::uint32_t> wanted;
  const auto claim = [&](const NetworkInterface& interface) {
    if (facts_.name.empty()) return false;
    try {
      if (interface.index != facts_.interface && !claims_.contains(interface.index))
        claims_.emplace(interface.index, claim_interface(interface.name));
    } catch (const std::system_error&) {
      return false;
    }
    wanted.insert(interface.index);
    return true;
  };
  // An interface that has been renamed stays ours, until another gets the name.
  const NetworkInterface* named =
      facts_.name.empty() ? nullptr : host.find(index_of(services_.netlink, facts_.name));
  const bool has_named = named != nullptr && claim(*named);
  is_refused_claim_ = named != nullptr && !has_named;
  const std::uint32_t kept = departures_ == own_.incarnation ? own_.interface : 0;
  const std::uint32_t index = has_named ? named->index : kept;
  wanted.insert(index);
  Attachment found = attachment_to(host, index, !facts_.kernel_routes, claim);
  found.incarnation = departures_;
  found.groups = own_.groups;
  std::erase_if(claims_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  return found;
}

void KernelResolver::tell_port(Attachment attachment) {
  if (attachment == own_ && !awaits_others()) return;
  if (facts_.on_change) trouble_ = facts_.on_change(attachment, services_.engine.control());
  own_ = std::move(attachment);
}

// ---- Multicast

/// The new sockets join before the old ones leave, so that the switches hear of no gap.
void KernelResolver::join(const wire::IpAddress& group) {
  std::vector<os::Descriptor> sockets;
  for (const auto& [interface, vlan] : attachment().links_for(group))
    sockets.push_back(join_group(group, interface));
  groups_[group] = std::move(sockets);
}

void KernelResolver::count_member(const wire::IpAddress& group, bool is_member) {
  Attachment changed = own_;
  std::size_t& devices = devices_in_group_[group];
  if (is_member) {
    ++devices;
    changed.groups.insert(group);
  } else if (devices == 0 || --devices == 0) {
    devices_in_group_.erase(group);
    changed.groups.erase(group);
  }
  tell_port(std::move(changed));
}

void KernelResolver::set_membership(const wire::IpAddress& group, bool is_member) {
  if (groups_.contains(group) == is_member) return;
  if (is_member) {
    join(group);
  } else {
    groups_.erase(group);
  }
  KernelResolver& owner = parent_ != nullptr ? *parent_ : *this;
  const bool had_trouble = owner.trouble_.has_value();
  owner.count_member(group, is_member);
  require(!is_member || had_trouble || !owner.trouble_, ENOMEM);
}

// ---- Next hops

engine::Device* KernelResolver::local_device(const wire::AddressPair& ends) const {
  for (const auto& device : services_.engine.devices()) {
    if (device_->has_short_cut_to(*device, ends)) return device.get();
  }
  return nullptr;
}

std::optional<Route> KernelResolver::route_for(const wire::AddressPair& ends) const {
  const ServedAddress* own = attachment().find(ends.local);
  if (own == nullptr) return {};
  return find_route(services_.netlink, ends.peer, ends.local.ip, own->exit);
}

KernelResolver::Peer KernelResolver::resolve(const wire::AddressPair& ends) const {
  if (engine::Device* local = local_device(ends)) {
    return {.hop = net::NextHop{.local = local}, .is_fresh = true};
  }
  const auto route = route_for(ends);
  if (!route) return {};
  if (facts_.kernel_routes) return {route->via, net::NextHop{}, true};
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
  const auto hop = entry.mac ? std::optional{net::NextHop{*entry.mac}} : std::nullopt;
  for (const auto& [ends, peer] : peers_) {
    if (peer.via != entry.neighbour) continue;
    if (entry.state == NUD_FAILED && entry.was_asked_for) report_obstacle(ends);
    if (!facts_.kernel_routes) change(ends, {peer.via, hop, entry.is_fresh});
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
  std::vector<const ServedAddress*> fitting;
  for (const wire::LocalAddress& address : device_->addresses()) {
    const ServedAddress* own = attachment().find(address);
    if (own == nullptr) continue;
    if (route && route->source == address.ip && (own->exit == exit || own->exit == 0))
      return address;
    if (address.ip.is_v4() == peer.is_v4() && address.ip.is_link_local() == peer.is_link_local())
      fitting.push_back(own);
  }
  if (const auto own = std::ranges::find(fitting, exit, &ServedAddress::exit);
      exit != 0 && own != fitting.end())
    return (*own)->address;
  if (is_scoped || (route && is_another_devices(*route))) return {};
  // The kernel prefers another interface, or finds a route only once it knows the source.
  for (const ServedAddress* own : fitting) {
    if (has_listed_route(services_.netlink, peer, own->address.ip, own->exit)) return own->address;
  }
  if (attachment().interface != 0) {
    services_.diagnoser.report(device_->config().name, peer,
                               no_route(services_.netlink, peer, device_->link_state().interface));
  }
  return {};
}

bool KernelResolver::is_another_devices(const Route& route) const {
  return !device_->is_tenant() && route.source &&
         std::ranges::any_of(services_.engine.devices(), [&](const auto& other) {
           return other.get() != device_ && !other->is_tenant() &&
                  std::ranges::count(other->addresses(), *route.source, &wire::LocalAddress::ip) >
                      0;
         });
}

bool KernelResolver::has_route(const wire::AddressPair& ends) {
  return ends.peer.is_multicast() || local_device(ends) != nullptr || route_for(ends);
}

// ---- Diagnoses

std::optional<Way> KernelResolver::way_for(const wire::AddressPair& ends) const {
  const ServedAddress* own = attachment().find(ends.local);
  if (own == nullptr) return {};
  return Way{ends.local.ip, ends.peer, own->exit};
}

bool KernelResolver::report_obstacle(const wire::AddressPair& ends) {
  const auto way = way_for(ends);
  if (!way || local_device(ends) != nullptr) return false;
  const auto obstacle = obstacle_on(services_.netlink, *way);
  if (obstacle) services_.diagnoser.report(device_->config().name, ends.peer, *obstacle);
  return obstacle.has_value();
}

void KernelResolver::explain(const net::Silence& silence) {
  const std::string& name = device_->config().name;
  const auto way = way_for(silence.ends);
  // The log names these causes already.
  if (!way || !device_->link_state().is_up ||
      device_->keys().exchange().has_trouble_with(silence.ends))
    return;
  if (silence.has_timed_out && report_obstacle(silence.ends)) return;
  // No queue pair of the peer's can have a path MTU that its port lacks. If its port has more than
  // ours, and we ask for all we can, it may well have done the same.
  const auto theirs = net::max_mtu_within(silence.peer_frame_limit);
  if (theirs && (silence.mtu > *theirs || silence.mtu == device_->mtu())) {
    if (auto trouble = unequal_mtus(way->peer, silence.mtu, silence.peer_frame_limit)) {
      trouble->cause = fmt::format("a request failed, {}: {}",
                                   silence.mtu > *theirs ? "since the path MTUs differ"
                                                         : "as it would if the path MTUs differed",
                                   trouble->cause);
      services_.diagnoser.report(name, way->peer, *trouble);
    }
  }
  if (silence.has_timed_out) {
    services_.diagnoser.submit({silence, *way, name,
                                attachment().find(silence.ends.local)->interface,
                                facts_.sealing_overhead});
  }
}

void KernelResolver::diagnose(const net::Silence& silence) {
  services_.engine.control().post(diagnoses_, [this, silence] { explain(silence); });
}

std::vector<net::Diagnosis> KernelResolver::recent_diagnoses() const {
  return services_.diagnoser.recent(device_->config().name);
}

}  // namespace spindrift::netlink
