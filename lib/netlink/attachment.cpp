#include "netlink/attachment.hpp"

#include <algorithm>

namespace spindrift::netlink {
namespace {

/// An interface whose addresses are served, and the one through which their packets leave.
struct Holder {
  const NetworkInterface* interface;
  const NetworkInterface* exit;
  wire::Vlan vlan = wire::Vlan::none;
  bool is_borrowed = false;
};

bool has_routable(const NetworkInterface& interface, bool only_v4) {
  return std::ranges::any_of(interface.addresses, [&](const wire::IpAddress& address) {
    return is_routable(address) && (address.is_v4() || !only_v4);
  });
}

bool any_has_routable(const std::vector<Holder>& holders, bool only_v4) {
  return std::ranges::any_of(
      holders, [&](const Holder& each) { return has_routable(*each.interface, only_v4); });
}

std::vector<Holder> own_holders(const Topology& host, const NetworkInterface& named,
                                const MayBorrow& may_borrow) {
  // A bridge or a bond takes its members' frames, so the topmost one speaks for them all.
  Topology::List stack{&named};
  for (const NetworkInterface* master = host.master_of(named);
       master != nullptr && may_borrow(*master); master = host.master_of(*master))
    stack.insert(stack.begin(), master);
  std::vector<Holder> holders;
  for (const NetworkInterface* member : stack) holders.push_back({member, stack.front()});
  for (const NetworkInterface& each : host.all()) {
    if (each.vlan != wire::Vlan::none &&
        std::ranges::count(stack, each.parent, &NetworkInterface::index) > 0 &&
        (each.parent == named.index || may_borrow(each))) {
      holders.push_back({&each, &each, each.vlan});
    }
  }
  return holders;
}

/// Returns the tag that an upper interface's frames have on the named one, which may be
/// Vlan::none. Returns nothing if they have more than one 802.1Q tag's worth of wrapping.
std::optional<wire::Vlan> tag_of(const Topology& host, const NetworkInterface& upper,
                                 const Topology::List& above_named) {
  wire::Vlan tag = wire::Vlan::none;
  for (const NetworkInterface* between : host.below(upper)) {
    if (between == above_named.front() || std::ranges::count(above_named, between) == 0 ||
        (between->kind != "vlan" && between->kind != "macsec"))
      continue;
    if (between->vlan == wire::Vlan::none || tag != wire::Vlan::none) return {};
    tag = between->vlan;
  }
  return tag;
}

void borrow(const Topology& host, const NetworkInterface& named, bool sends_frames,
            const MayBorrow& may_borrow, std::vector<Holder>& holders) {
  const NetworkInterface* front = holders.front().exit;
  const auto borrow_from = [&](const std::vector<Holder>& offers) {
    if (any_has_routable(holders, true)) return;
    const bool wants_only_v4 = any_has_routable(holders, false);
    for (const Holder& offer : offers) {
      if (offer.interface->is_up && has_routable(*offer.interface, wants_only_v4) &&
          std::ranges::count(holders, offer.interface, &Holder::interface) == 0 &&
          may_borrow(*offer.interface)) {
        holders.push_back(offer);
      }
    }
  };
  std::vector<Holder> offers;
  const Topology::List uppers = host.above(named);
  for (const NetworkInterface* upper : uppers) {
    const auto tag = tag_of(host, *upper, uppers);
    if (upper->kind == "vrf") {
      if (upper->index == front->master) offers.push_back({upper, front, wire::Vlan::none, true});
    } else if (tag || !sends_frames) {
      offers.push_back({upper, upper, tag.value_or(wire::Vlan::none), true});
    }
  }
  borrow_from(offers);
  offers.clear();
  for (const NetworkInterface& each : host.all()) {
    if (has_no_link(each) && each.master == front->master)
      offers.push_back({&each, front, wire::Vlan::none, true});
  }
  if (!has_no_link(named)) borrow_from(offers);
}

ServedAddress served_from(const Topology& host, const Holder& holder, const wire::IpAddress& ip) {
  const auto has_it = [&](const NetworkInterface& each) {
    return std::ranges::count(each.addresses, ip) > 0;
  };
  // Linux takes a packet for any of its addresses on any interface, and lets any of them answer
  // ARP. So a socket keeps to one interface only where the address alone is ambiguous, and to a
  // tunnel, which has no ARP and is often what keeps others out.
  const bool keeps_to_exit = ip.is_link_local() || std::ranges::count_if(host.all(), has_it) > 1 ||
                             !holder.exit->is_ethernet;
  const std::uint32_t exit = has_no_link(*holder.exit) && is_routable(ip) ? 0 : holder.exit->index;
  return {{ip, holder.vlan},
          holder.interface->name,
          exit,
          keeps_to_exit ? exit : host.vrf_of(*holder.exit)};
}

void add_rivals(const Topology& host, const NetworkInterface& named, const NetworkInterface& holder,
                Attachment& attachment) {
  const Topology::List uppers = host.above(named);
  for (const NetworkInterface* rival : host.arp_rivals_of(holder)) {
    if (std::ranges::count(uppers, rival) > 0) {
      if (rival->mac != attachment.mac) attachment.other_macs.push_back(rival->mac);
    } else if (std::ranges::count(attachment.siblings, rival->index) == 0) {
      attachment.siblings.push_back(rival->index);
    }
  }
}

}  // namespace

const ServedAddress* Attachment::find(const wire::LocalAddress& address) const {
  const auto found = std::ranges::find(addresses, address, &ServedAddress::address);
  return found != addresses.end() ? &*found : nullptr;
}

std::set<std::pair<std::uint32_t, wire::Vlan>> Attachment::links_for(
    const wire::IpAddress& group) const {
  std::set<std::pair<std::uint32_t, wire::Vlan>> links;
  for (const ServedAddress& each : addresses) {
    if (each.address.ip.is_v4() == group.is_v4())
      links.emplace(each.exit != 0 ? each.exit : interface, each.address.vlan);
  }
  return links;
}

Attachment attachment_to(const Topology& host, std::uint32_t interface, bool sends_frames,
                         const MayBorrow& may_borrow) {
  const NetworkInterface* named = host.find(interface);
  if (named == nullptr) return {};
  std::vector<Holder> holders = own_holders(host, *named, may_borrow);
  const NetworkInterface& front = *holders.front().exit;
  borrow(host, *named, sends_frames, may_borrow, holders);

  // The kernel sends through a bond's other members while the named one is down.
  const bool has_stand_in = !sends_frames && is_bond(front);
  Attachment attachment{.interface = interface,
                        .is_running = front.is_running && (named->is_running || has_stand_in),
                        .mtu = std::min(named->mtu, front.mtu),
                        .mac = named->mac};
  if (sends_frames) {
    const auto first = std::ranges::find_if(
        holders, [](const Holder& each) { return has_routable(*each.interface, false); });
    attachment.mac = first != holders.end() ? first->exit->mac : front.mac;
  }
  for (const Holder& holder : holders) {
    if (sends_frames && holder.exit->mac != attachment.mac) continue;
    if (sends_frames && has_routable(*holder.interface, true))
      add_rivals(host, *named, *holder.exit, attachment);
    if (holder.is_borrowed) attachment.mtu = std::min(attachment.mtu, holder.exit->mtu);
    for (const wire::IpAddress& ip : holder.interface->addresses) {
      if ((holder.interface == holder.exit || is_routable(ip)) &&
          attachment.find({ip, holder.vlan}) == nullptr)
        attachment.addresses.push_back(served_from(host, holder, ip));
    }
  }
  // On `lo`, an address that peers can reach comes before 127.0.0.1.
  std::ranges::stable_partition(attachment.addresses,
                                [](const auto& each) { return is_routable(each.address.ip); });
  return attachment;
}

}  // namespace spindrift::netlink
