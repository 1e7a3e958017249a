#pragma once

#include <optional>

#include "provider/verbs/private_abi.hpp"

namespace spindrift::verbs {

/// Puts each of our operations in the slot that the libibverbs of this dlopen handle calls for it.
/// Gives nothing unless every one has a slot of its own. libibverbs answers the other verbs with
/// EOPNOTSUPP.
std::optional<Layout> discover_layout(void* handle, const Functions& functions);

}  // namespace spindrift::verbs
