#pragma once

#include "os/descriptor.hpp"

namespace spindrift::node {

/// Keeps SIGHUP, SIGINT and SIGTERM from ending the process. Call it before any thread starts.
void block_stop_signals();
/// Blocks those signals too, and returns a descriptor that is readable once one has come.
os::Descriptor watch_stop_signals();

}  // namespace spindrift::node
