#pragma once

#include <string>

#include "control/server.hpp"
#include "engine/engine.hpp"
#include "fabric/fabric.hpp"

namespace spindrift::control {

/// What `spindrift stat --json` prints. Its keys are a released interface: see doc/monitoring.md.
std::string statistics_json(const engine::Engine& engine, const Server& server,
                            const Viewer& viewer, const abi::ReadStatistics& wanted,
                            const fabric::Counters* fabric);

}  // namespace spindrift::control
