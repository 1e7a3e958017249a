// These are the keys of a configuration.
#pragma once

#include "node/config/config.hpp"

namespace spindrift::node {

const config::Schema<Config>& daemon_keys();
const config::Schema<DeviceSettings>& device_keys();
const config::Schema<TenantSettings>& tenant_keys();

config::Syntax<std::string> device_name();

/// Fills in what follows from the rest. Throws UsageError if keys contradict each other.
void complete(Config& config);
/// Does the same for the tenants, once the devices are complete.
void complete_tenants(Config& config);
/// Throws UsageError, which points at that key, if the device is to speak only plain RoCEv2.
void require_channels_for_key(const DeviceSettings& device, const config::Origins& origins,
                              const char* key);

}  // namespace spindrift::node
