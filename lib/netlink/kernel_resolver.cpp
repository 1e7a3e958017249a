#include "netlink/kernel_resolver.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "netlink/sockets.hpp"
#include "os/alarm.hpp"

namespace spindrift::netlink {
namespace {

/// Each question takes system calls, during which the control thread serves nobody.
constexpr std::size_t questions_at_once = 16;
constexpr std::size_t max_interests = 16;
constexpr Duration interest_lasts = 10s;
/// By now the kernel has asked twice for a neighbour.
constexpr Duration time_to_answer = 1500ms;

}  // namespace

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
  // A queue pair keeps its address when that goes to another device, and must not pose as that.
  if (!facts_.has_address(ends.local.ip)) return {};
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
  const bool is_absent = entry.state == NUD_FAILED && entry.was_asked_for;
  for (const auto& [ends, when] : asked_for_) {
    if (is_absent && route_for(ends).value_or(Route{}).via == entry.neighbour)
      report_obstacle(ends);
  }
  if (entry.mac) device_->manager().on_some_neighbour();
  const auto hop = entry.mac ? std::optional{net::NextHop{*entry.mac}} : std::nullopt;
  for (const auto& [ends, peer] : peers_) {
    if (peer.via != entry.neighbour) continue;
    if (is_absent) report_obstacle(ends);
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

std::optional<wire::LocalAddress> KernelResolver::choose_source(const wire::IpAddress& peer,
                                                                std::uint32_t scope) {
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

std::optional<wire::LocalAddress> KernelResolver::source_for(const wire::IpAddress& peer,
                                                             std::uint32_t scope) {
  // The kernel's route to another tenant would lead to its loopback interface.
  for (const wire::LocalAddress& address : device_->addresses()) {
    if (!peer.is_link_local() && !address.ip.is_link_local() &&
        address.ip.is_v4() == peer.is_v4() && local_device({address, peer}) != nullptr) {
      return address;
    }
  }
  const auto source = choose_source(peer, scope);
  if (source) note_interest({*source, peer});
  return source;
}

void KernelResolver::note_interest(const wire::AddressPair& ends) {
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(asked_for_, [&](const auto& entry) { return now - entry.second > interest_lasts; });
  if (asked_for_.size() < max_interests && !ends.peer.is_multicast()) asked_for_.emplace(ends, now);
}

bool KernelResolver::is_another_devices(const Route& route) const {
  const std::string exit = name_of(route.via.interface);
  return !device_->is_tenant() &&
         std::ranges::any_of(services_.engine.devices(), [&](const auto& other) {
           return other.get() != device_ && !other->is_tenant() &&
                  std::ranges::count(other->link_state().addresses, exit, &net::Gid::interface) > 0;
         });
}

bool KernelResolver::has_route(const wire::AddressPair& ends) {
  note_interest(ends);
  return ends.peer.is_multicast() || local_device(ends) != nullptr || route_for(ends);
}

// ---- Diagnoses

std::optional<Way> KernelResolver::way_for(const wire::AddressPair& ends) const {
  const ServedAddress* own = attachment().find(ends.local);
  if (own == nullptr) return {};
  return Way{ends.local.ip, ends.peer, own->exit};
}

bool KernelResolver::report_obstacle(const wire::AddressPair& ends) const {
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
  // A command that has given up ends before the kernel does.
  const auto now = std::chrono::steady_clock::now();
  for (const auto& [ends, when] : asked_for_) {
    const auto route =
        now - when > time_to_answer && now - when < interest_lasts ? route_for(ends) : std::nullopt;
    if (route && find_neighbour(services_.netlink, route->via).state == NUD_INCOMPLETE)
      report_obstacle(ends);
  }
  return services_.diagnoser.recent(device_->config().name);
}

}  // namespace spindrift::netlink
