#pragma once

#include "sim/simulator.hpp"
#include "sim/study.hpp"

namespace spindrift::app::simulator {

/// Gives a run for each variant and each point of the sweep, all checked. Throws UsageError.
Study read_study(const std::string& path, const std::vector<Setting>& settings);

}  // namespace spindrift::app::simulator
