#pragma once

#include <ifaddrs.h>

namespace spindrift::verbs {

/// See shim::Hooks.
ifaddrs* device_interfaces();

}  // namespace spindrift::verbs
