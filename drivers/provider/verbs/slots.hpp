#pragma once

#include <optional>

#include "provider/verbs/private_abi.hpp"

namespace spindrift::verbs {

/// Puts each of our operations in the slot that this libibverbs calls for it. Gives nothing unless
/// every one has a slot of its own. libibverbs answers the other verbs with EOPNOTSUPP.
std::optional<Layout> discover_layout();

}  // namespace spindrift::verbs
