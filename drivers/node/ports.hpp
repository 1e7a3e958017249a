// Opens a device's port from its settings. This is the one place that knows every kind of port.
#pragma once

#include <filesystem>
#include <memory>

#include "net/dpdk/port.hpp"
#include "netlink/kernel_resolver.hpp"
#include "node/config/config.hpp"

namespace spindrift::node {

/// Throws if a device's driver needs a capability that this process lacks.
void require_privilege(const Config& config);

/// Returns what the ports' pools take of DPDK's memory where there are no hugepages.
std::size_t megabytes_for(const Config& config);
/// Returns what the pools, and whatever else DPDK keeps, take of hugepages.
std::size_t hugepage_megabytes_for(const Config& config);

struct PortSetup {
  /// It is called only for a device that needs the program.
  std::filesystem::path (*find_xdp_program)() = nullptr;
};

/// DPDK must have started.
std::unique_ptr<dpdk::Port> open_port(const DeviceSettings& settings, const Config& config,
                                      const PortSetup& setup);

/// The port must outlive the facts.
netlink::PortFacts facts_of(const DeviceSettings& settings, dpdk::Port& port);
/// Returns the facts of a port that is not open yet, as an engine in process would open it.
netlink::PortFacts expected_facts_of(const DeviceSettings& settings);

}  // namespace spindrift::node
