// The provider and the sysfs tree must agree on these.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::abi {

inline constexpr int gid_table_size = 32;
inline constexpr std::uint32_t port_capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;

}  // namespace spindrift::abi
