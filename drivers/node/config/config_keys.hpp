// The keys of a configuration, and how their values are read.
#pragma once

#include "node/config/config.hpp"

namespace spindrift::node {

const config::Keys<Config>& daemon_keys();
const config::Keys<DeviceSettings>& device_keys();
const config::Keys<TenantSettings>& tenant_keys();

inline constexpr const char* device_names = "up to 63 letters, digits, - and _";
std::optional<std::string> parse_device_name(const std::string& text);

/// Fills in what follows from the rest. Throws UsageError if keys contradict each other.
void complete(Config& config);
/// The same, afterwards.
void complete_tenants(Config& config);

}  // namespace spindrift::node
