// Passes librdmacm's commands to the engine. See shim::Hooks.
#pragma once

#include <cstddef>

namespace spindrift::verbs {

int open_cm_channel();
int execute_cm_command(int channel, int descriptor, const void* command, std::size_t size);

}  // namespace spindrift::verbs
