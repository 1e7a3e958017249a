#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace spindrift::property {

/// What a trial met with: the engines' and the fabric's counters, and its own disturbances.
using Tally = std::map<std::string, std::uint64_t>;

/// Draws a fabric, a workload and disturbances from the seed, and runs them against the model.
/// Throws std::logic_error at the first disagreement.
void run_trial(std::uint64_t seed, Tally& tally);

}  // namespace spindrift::property
