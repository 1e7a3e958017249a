#pragma once

#include "perf/client.hpp"

namespace spindrift::app::perf {

/// Obeys standard input until its end, `quit` or a signal. Returns whether every command worked.
bool obey_commands(Client& client, const Request& request, const os::Descriptor& stop);

}  // namespace spindrift::app::perf
