// Runs `spindrift lab` and `spindrift run`. Each function returns the wait status to end with.
#pragma once

#include <string>
#include <vector>

#include "launch/environment.hpp"
#include "node/config/options.hpp"

namespace spindrift::launch {

struct Command {
  std::vector<std::string> words;
  Guise guise;
};

int launch_lab(const node::LabOptions& options, const Command& command);
int launch_run(const node::DaemonOptions& devices, const Command& command);

/// Runs `run --in-process` with `--iface` or `--config`.
int launch_on_interfaces(const node::DaemonOptions& devices, const Command& command);

}  // namespace spindrift::launch
