// `spindrift lab` and `spindrift run`. Each returns the wait status to end with.
#pragma once

#include <string>
#include <vector>

#include "environment.hpp"
#include "node/config/options.hpp"

namespace spindrift::app {

struct Command {
  std::vector<std::string> words;
  Guise guise;
};

int launch_lab(const LabOptions& options, const Command& command);
int launch_run(const DaemonOptions& devices, const Command& command);

/// `run --in-process` with `--iface` or `--config`
int launch_on_interfaces(const DaemonOptions& devices, const Command& command);

}  // namespace spindrift::app
