#pragma once

#include "node/config/config.hpp"

namespace spindrift::node {

/// Throws UsageError unless this host has the device that DPDK is to own, ready for it.
void check_owned_port(const DeviceSettings& settings, const Config& config);

}  // namespace spindrift::node
