// What in the host's own set-up stands in a port's way. The log and `doctor` both ask here.
#pragma once

#include <optional>
#include <vector>

#include "net/route_resolver.hpp"
#include "netlink/topology.hpp"

namespace spindrift::netlink {

/// A port, as its host sees it.
struct PortOnHost {
  const Topology& host;
  const NetworkInterface& interface;
  std::vector<wire::IpAddress> addresses;  // It and its tenants serve these.
  bool sends_frames = false;
  bool owns_adapter = false;
};

/// Returns nothing if the kernel shows no cause.
std::optional<net::Trouble> why_down(const PortOnHost& port, std::size_t sealing_overhead);
/// Returns nothing if the port has an address that other hosts can reach through a router.
std::optional<net::Trouble> why_no_address(const PortOnHost& port);
/// Returns what makes the port miss some packets, or may. `served` are all of the engine's
/// addresses.
std::vector<net::Trouble> hazards_of(const PortOnHost& port,
                                     const std::vector<wire::IpAddress>& served);

/// Returns the value in force for an interface of an IPv4 setting such as rp_filter.
int ipv4_setting(const std::string& interface, const char* name);

}  // namespace spindrift::netlink
