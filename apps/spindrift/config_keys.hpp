// The keys of a configuration, and how their values are read.
#pragma once

#include "config.hpp"

namespace spindrift::app {

const Keys<Config>& daemon_keys();
const Keys<DeviceSettings>& device_keys();

/// Fills in what follows from the rest. Throws UsageError if keys contradict each other.
void complete(Config& config);

}  // namespace spindrift::app
