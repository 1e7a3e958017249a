// How a resolver follows its interfaces, and tells the port what to serve.
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <set>

#include "base/refusal.hpp"
#include "netlink/kernel_resolver.hpp"
#include "netlink/sockets.hpp"
#include "os/log.hpp"

namespace spindrift::netlink {
namespace {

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
  found.has_tenants = std::ranges::any_of(services_.engine.devices(), [this](const auto& each) {
    return each->is_tenant() && &each->parent() == device_;
  });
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
  } else if (devices > 1) {
    --devices;
  } else {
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

}  // namespace spindrift::netlink
