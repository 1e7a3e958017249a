// An end is a server or a client, and a local pair is a client that forks its own server.
#pragma once

#include <functional>

#include "perf/protocol.hpp"

namespace spindrift::perf {

/// Serves clients, one after the other, until a signal comes.
void run_server(const Placement& placement);

/// A director makes a client's runs, and returns whether they all worked. The descriptor becomes
/// readable when a signal has come.
using Director = std::function<bool(Port&, Server&, const os::Descriptor& signals)>;
/// Opens this end's port, reaches the server or starts one, and returns what `direct` does.
bool run_client(const Placement& placement, const Director& direct);

}  // namespace spindrift::perf
