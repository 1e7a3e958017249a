// The provider and the sysfs tree must agree on these.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::abi {

inline constexpr int max_addresses = 32;
/// A device's first address has three indexes: see engine/gid_table.hpp.
inline constexpr int gid_table_size = max_addresses + 2;
inline constexpr std::uint32_t port_capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;

}  // namespace spindrift::abi
