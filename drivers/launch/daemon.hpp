// An engine on real links.
#pragma once

#include "node/config/config.hpp"
#include "node/service.hpp"

namespace spindrift::launch {

/// `spindrift daemon`. Returns when it is told to stop.
void run_daemon(const node::DaemonOptions& options);

/// SPINDRIFT_RUN_DIR's, or else the configuration's, or else none.
std::optional<std::filesystem::path> run_directory_of(const node::Config& config);
/// For an engine that `run` has started.
void serve_interfaces(const node::Config& config, node::Service service);

}  // namespace spindrift::launch
