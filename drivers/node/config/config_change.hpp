// What may differ between a running daemon's configuration and the one that it reloads.
#pragma once

#include <string>
#include <vector>

#include "node/config/config.hpp"

namespace spindrift::node {

/// Throws UsageError, which names the key, if only a restart could bring a change into force.
void require_no_restart(const Config& running, const Config& next);

// These return the keys that differ, of those that a reload can change.
std::vector<std::string> changed_keys(const DeviceSettings& running, const DeviceSettings& next);
std::vector<std::string> changed_keys(const TenantSettings& running, const TenantSettings& next);

}  // namespace spindrift::node
