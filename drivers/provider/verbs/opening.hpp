// Asking an engine for a device, and giving it a way into this process's memory.
#pragma once

#include "client/connection.hpp"
#include "os/descriptor.hpp"

namespace spindrift::verbs {

abi::Open::Reply open_device(client::Connection& engine, const abi::Open& request,
                             const os::Descriptor& arena);

}  // namespace spindrift::verbs
