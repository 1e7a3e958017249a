// The engine checks a queue pair's route, and the provider an address handle's, by one rule.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>

namespace spindrift::abi {

using Gid = std::array<std::uint8_t, 16>;
/// Gives zeros for an index that is empty or past the end.
using GidAt = std::function<Gid(int index)>;

/// Throws EINVAL, with the reason, unless the route leads from a GID to one of the same family.
void check_route(const ibv_ah_attr& route, const GidAt& gid_at);

}  // namespace spindrift::abi
