// `spindrift lab` and `spindrift run`. Each returns the wait status to end with.
#pragma once

#include <string>
#include <vector>

#include "options.hpp"

namespace spindrift::app {

int launch_lab(const LabOptions& options, const std::vector<std::string>& command);
int launch_run(const std::optional<std::string>& config_file,
               const std::vector<std::string>& command);

/// `run --in-process --config`
int launch_on_interfaces(const std::string& config_file, const std::vector<std::string>& command);

}  // namespace spindrift::app
