// An engine on real links.
#pragma once

#include "node/config/config.hpp"
#include "service.hpp"

namespace spindrift::app {

/// `spindrift daemon`. Returns when it is told to stop.
void run_daemon(const DaemonOptions& options);

/// SPINDRIFT_RUN_DIR's, or else the configuration's, or else none.
std::optional<std::filesystem::path> run_directory_of(const Config& config);
/// For an engine that `run` has started.
void serve_links(const Config& config, Service service);

}  // namespace spindrift::app
