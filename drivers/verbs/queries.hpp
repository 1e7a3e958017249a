// What a device and its port say about themselves. Only what works is advertised.
#pragma once

#include <infiniband/verbs.h>

#include "queue/requests.hpp"

namespace spindrift::verbs {

ibv_device_attr_ex describe_device(const queue::Open::Reply& device);
ibv_port_attr describe_port(const queue::Open::Reply& device);

}  // namespace spindrift::verbs
