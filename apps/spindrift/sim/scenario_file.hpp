#pragma once

#include <string>
#include <vector>

#include "sim/study.hpp"

namespace spindrift::app::simulator {

/// The command line gives this value to a key of the scenario, such as "hosts.cc".
struct Override {
  std::string option;
  std::string key;
  std::string value;
};

/// Gives a run for each variant and each point of the sweep, all checked. Throws UsageError.
sim::Study read_study(const std::string& path, const std::vector<Override>& overrides);

}  // namespace spindrift::app::simulator
