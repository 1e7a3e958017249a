// `spindrift lab` and `spindrift run`. Each returns the wait status to end with.
#pragma once

#include <string>
#include <vector>

#include "environment.hpp"
#include "options.hpp"

namespace spindrift::app {

struct Command {
  std::vector<std::string> words;
  Guise guise;
};

int launch_lab(const LabOptions& options, const Command& command);
int launch_run(const std::optional<std::string>& config_file, const Command& command);

/// `run --in-process --config`
int launch_on_interfaces(const std::string& config_file, const Command& command);

}  // namespace spindrift::app
