// From a device's settings to its link. This is the one place that knows every kind of port.
#pragma once

#include <filesystem>
#include <memory>

#include "ethdev/link.hpp"
#include "kernel/host_network.hpp"
#include "node/config/config.hpp"

namespace spindrift::app {

/// Throws if a device's driver needs a capability that this process lacks.
void require_privilege(const Config& config);

/// What the links' pools take of DPDK's memory.
std::size_t megabytes_for(const Config& config);
/// The same, with what else DPDK keeps in hugepages.
std::size_t hugepage_megabytes_for(const Config& config);

struct LinkSetup {
  bool has_hugepages = false;
  /// Called only for a device that needs it.
  std::filesystem::path (*find_xdp_program)() = nullptr;
};

/// DPDK must have started.
std::unique_ptr<ethdev::Link> open_link(const DeviceSettings& settings, const Config& config,
                                        const LinkSetup& setup);

/// The link must outlive them.
kernel::LinkFacts facts_of(const DeviceSettings& settings, ethdev::Link& link);
/// The same for an interface whose link is not open, as far as an engine in process could serve it.
kernel::LinkFacts expected_facts_of(const DeviceSettings& settings);

}  // namespace spindrift::app
