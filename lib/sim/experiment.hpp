#pragma once

#include <functional>

#include "sim/results.hpp"
#include "sim/scenario.hpp"

namespace spindrift::sim {

/// Without a duration, a run ends here even if its traffic has not.
inline constexpr Duration max_run = 100s;

/// Builds the scenario's world, opens its channels, and runs its traffic. The same scenario gives
/// the same results, and runs share nothing. `on_progress` hears a guess at the share that is done.
Results run_experiment(const Scenario& scenario, const std::function<void(double)>& on_progress);

}  // namespace spindrift::sim
