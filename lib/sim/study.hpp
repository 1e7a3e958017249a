// A study is a scenario's runs: one for each variant and each point of a sweep.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sim/summary.hpp"

namespace spindrift::sim {

struct Run {
  std::string name;
  Scenario scenario;
  // run_study() fills these in.
  Results results{};
  std::optional<Summary> summary{};
};

struct Study {
  std::string name;
  std::string description;
  std::vector<Run> runs;
};

/// Makes the runs side by side. `on_progress` hears, on any thread, a run's index and a guess at
/// the share of it that is done.
void run_study(Study& study, const std::function<void(std::size_t, double)>& on_progress);

}  // namespace spindrift::sim
