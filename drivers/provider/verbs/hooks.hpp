// What the provider does for the shim.
#pragma once

namespace spindrift::verbs {

bool has_shim();

}  // namespace spindrift::verbs
