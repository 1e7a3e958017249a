// Decides which of the host's addresses a port serves, given the interface that was named.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "netlink/topology.hpp"

namespace spindrift::netlink {

struct ServedAddress {
  wire::LocalAddress address;
  std::string interface;  // This one has the address.
  /// Its packets leave by this interface. It is 0 if the kernel's routes are to choose.
  std::uint32_t exit = 0;
  /// A socket for it must be bound to this interface, unless that is 0.
  std::uint32_t scope = 0;

  bool operator==(const ServedAddress&) const = default;
};

/// What a port is attached to at one time.
struct Attachment {
  std::uint32_t interface = 0;  // It is the named one, or 0 while that is gone.
  /// This counts the interface's departures, since one may come back with its old index.
  std::uint32_t incarnation = 0;
  bool is_running = false;
  bool has_tenants = false;
  std::uint32_t mtu = 0;
  wire::MacAddress mac{};
  std::vector<ServedAddress> addresses{};
  std::set<wire::IpAddress> groups{};
  // These are for a port that sends frames. Other interfaces may answer ARP for its addresses. It
  // sees the frames that then go to these MAC addresses, and not those that go to the siblings.
  std::vector<wire::MacAddress> other_macs{};
  std::vector<std::uint32_t> siblings{};

  bool operator==(const Attachment&) const = default;

  /// Returns null if the port does not serve the address.
  const ServedAddress* find(const wire::LocalAddress& address) const;
  /// Returns the interfaces on which a multicast group is heard, each with its VLAN.
  std::set<std::pair<std::uint32_t, wire::Vlan>> links_for(const wire::IpAddress& group) const;
};

/// Says whether a port may have the addresses of an interface that was not named.
using MayBorrow = std::function<bool(const NetworkInterface&)>;

/// A port has the addresses of its interface, of the bridge or bond that the interface is in, and
/// of their VLANs. If that gives it no IPv4 address, it borrows those of the interfaces further
/// above, and then those of `lo` and of dummies. A port that `sends_frames` has one MAC address,
/// and can add only one tag.
Attachment attachment_to(const Topology& host, std::uint32_t interface, bool sends_frames,
                         const MayBorrow& may_borrow);

}  // namespace spindrift::netlink
