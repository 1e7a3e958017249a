// Runs `spindrift lab` and `spindrift run`. Each function returns the wait status to end with.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launch/environment.hpp"
#include "node/config/options.hpp"

namespace spindrift::launch {

struct Command {
  std::vector<std::string> words;
  Guise guise;
  std::uint64_t required_traffic = 0;  // It is in bytes of payload.
};

int launch_lab(const node::LabOptions& options, const Command& command);
int launch_run(const node::DaemonOptions& devices, const Command& command);

/// Runs `run --in-process` with `--iface` or `--config`.
int launch_on_interfaces(const node::DaemonOptions& devices, const Command& command);

}  // namespace spindrift::launch
