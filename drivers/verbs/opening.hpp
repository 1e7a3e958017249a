// Asking an engine for a device, and giving it a way into this process's memory.
#pragma once

#include "os/descriptor.hpp"
#include "queue/connection.hpp"

namespace spindrift::verbs {

queue::Open::Reply open_device(queue::Connection& engine, const queue::Open& request,
                               const os::Descriptor& arena);

}  // namespace spindrift::verbs
