// Runs an engine on the host's interfaces and adapters.
#pragma once

#include "node/config/config.hpp"
#include "node/service.hpp"

namespace spindrift::launch {

/// Runs `spindrift daemon`, and returns when it is told to stop.
void run_daemon(const node::DaemonOptions& options);

/// Returns the directory that SPINDRIFT_RUN_DIR names, or else the configuration's, if any.
std::optional<std::filesystem::path> run_directory_of(const node::Config& config);
/// Serves the interfaces in an engine that `run` has started.
void serve_interfaces(const node::Config& config, node::Service service);

}  // namespace spindrift::launch
