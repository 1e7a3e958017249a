// Finds adapters that do RoCE themselves. Such an adapter takes what arrives on UDP port 4791,
// before the kernel or DPDK sees it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "net/route_resolver.hpp"
#include "netlink/topology.hpp"

namespace spindrift::netlink {

/// Returns the adapter's directory in sysfs. A virtual interface has none.
std::optional<std::filesystem::path> adapter_of(const NetworkInterface& interface);
/// Takes a port's name in DPDK: a PCI address or `auxiliary:NAME`, with or without arguments.
std::optional<std::filesystem::path> adapter_of(const std::string& dpdk_port);
/// Returns the interfaces, real or not, through which packets for that one's addresses may come.
Topology::List carriers_of(const Topology& host, const NetworkInterface& interface);

/// Returns a trouble for each such adapter under the interface, or for the port that DPDK owns if
/// one is named. `is_socket` says whether the port's driver could use another UDP port as it is.
std::vector<net::Trouble> adapters_keeping_roce_port(const Topology& host,
                                                     const NetworkInterface* interface,
                                                     const std::string& dpdk_port, bool is_socket);

}  // namespace spindrift::netlink
