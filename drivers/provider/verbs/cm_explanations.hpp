// What a person is told about rdma_cm's refusals, and about the events that stand for one.
#pragma once

#include <cstdint>
#include <functional>

#include "abi/cm_abi.hpp"

namespace spindrift::verbs {

/// Returns the librdmacm function that is behind a command.
const char* name_of_cm_command(std::uint32_t number);

/// Returns whether a bind only asks if an address has a device. libfabric and Open MPI try each of
/// the host's addresses so, with no port.
bool is_search_for_devices(const rdma_ucm_bind_ip& command);

/// Says nothing of an event that a sound program may meet, such as a rejection for want of a
/// listener.
void explain_cm_event(const rdma_ucm_event_resp& event,
                      const std::function<rdma_ucm_query_route_resp()>& query_route);

}  // namespace spindrift::verbs
