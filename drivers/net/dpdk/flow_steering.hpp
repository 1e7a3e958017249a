#pragma once

#include <cstdint>

namespace spindrift::dpdk {

/// Has the adapter put each RoCE frame on the queue of the core that its source port names. Returns
/// false, having changed nothing, if it cannot. The rules end with the port.
bool steer_by_source_port(std::uint16_t port, std::uint16_t cores);

}  // namespace spindrift::dpdk
