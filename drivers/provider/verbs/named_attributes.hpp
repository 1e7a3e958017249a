#pragma once

#include <infiniband/verbs.h>

namespace spindrift::verbs {

/// Zeroes the padding, and the attributes that the mask does not name. Programs leave those
/// uninitialised, and they must not go to the engine.
void copy_named(ibv_qp_attr& to, const ibv_qp_attr& from, int mask);

}  // namespace spindrift::verbs
