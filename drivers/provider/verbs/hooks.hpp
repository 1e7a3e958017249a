// What the provider does for the shim.
#pragma once

namespace spindrift::verbs {

void install_hooks();
bool has_shim();

}  // namespace spindrift::verbs
