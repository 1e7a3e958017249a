#pragma once

#include "perf/client.hpp"

namespace spindrift::app {

/// Obeys standard input until its end, `quit` or a signal. Returns whether every command worked.
bool obey_commands(PerfClient& client, const perf::Settings& settings, bool as_json,
                   const os::Descriptor& stop);

}  // namespace spindrift::app
