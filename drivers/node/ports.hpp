// From a device's settings to its link. This is the one place that knows every kind of port.
#pragma once

#include <filesystem>
#include <memory>

#include "net/dpdk/port.hpp"
#include "netlink/kernel_resolver.hpp"
#include "node/config/config.hpp"

namespace spindrift::node {

/// Throws if a device's driver needs a capability that this process lacks.
void require_privilege(const Config& config);

/// What the links' pools take of DPDK's memory.
std::size_t megabytes_for(const Config& config);
/// The same, with what else DPDK keeps in hugepages.
std::size_t hugepage_megabytes_for(const Config& config);

struct PortSetup {
  bool has_hugepages = false;
  /// Called only for a device that needs it.
  std::filesystem::path (*find_xdp_program)() = nullptr;
};

/// DPDK must have started.
std::unique_ptr<dpdk::Port> open_port(const DeviceSettings& settings, const Config& config,
                                      const PortSetup& setup);

/// The link must outlive them.
netlink::PortFacts facts_of(const DeviceSettings& settings, dpdk::Port& port);
/// The same for an interface whose link is not open, as far as an engine in process could serve it.
netlink::PortFacts expected_facts_of(const DeviceSettings& settings);

}  // namespace spindrift::node
