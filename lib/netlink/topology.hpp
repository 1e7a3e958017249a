// How the kernel's interfaces are stacked on each other.
#pragma once

#include <span>
#include <vector>

#include "netlink/interfaces.hpp"

namespace spindrift::netlink {

/// Returns whether another host could send to the address, even through a router.
bool is_routable(const wire::IpAddress& address);
/// `lo` and a dummy only hold addresses, which are reached through other interfaces.
bool has_no_link(const NetworkInterface& interface);
bool is_bond(const NetworkInterface& interface);

/// This is a view of all interfaces, which must outlive it.
class Topology {
 public:
  using List = std::vector<const NetworkInterface*>;

  explicit Topology(std::span<const NetworkInterface> all) : all_(all) {}

  std::span<const NetworkInterface> all() const { return all_; }
  /// Returns null if there is none.
  const NetworkInterface* find(std::uint32_t index) const;
  /// Returns the bridge, bond or team that takes all of the interface's frames, or null.
  const NetworkInterface* master_of(const NetworkInterface& interface) const;
  /// Returns the index of the interface's VRF, or 0.
  std::uint32_t vrf_of(const NetworkInterface& interface) const;

  // These return the interface itself, and then the others, the nearest first.
  List above(const NetworkInterface& interface) const;
  List below(const NetworkInterface& interface) const;
  /// Returns those that hear the interface's broadcasts, as far as this host's stacking shows.
  List on_link_of(const NetworkInterface& interface) const;
  /// Returns the others that Linux may let answer ARP for the interface's addresses: those on its
  /// link, and those with an address in one of its subnets.
  List arp_rivals_of(const NetworkInterface& interface) const;

 private:
  List gather(const NetworkInterface& first, auto&& leads_to) const;

  std::span<const NetworkInterface> all_;
};

}  // namespace spindrift::netlink
