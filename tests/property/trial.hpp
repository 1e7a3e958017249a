#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace spindrift::property {

/// What a trial met with: the engines' and the fabric's counters, and its own disturbances.
using Tally = std::map<std::string, std::uint64_t>;

/// Draws a fabric, a workload and disturbances from the seed, and runs them against the model.
/// Throws std::logic_error at the first disagreement.
/// With `lateness`, both hosts have that sim::MemoryBehaviour.
void run_trial(std::uint64_t seed, Tally& tally, std::optional<double> lateness = {});
/// The same, with one host or both behind a sim::Card. Allocations fail in some, and some have a
/// key.
void run_trial_behind_cards(std::uint64_t seed, Tally& tally);
/// The same, with a few times at which the engines and the fabric have no memory.
void run_trial_short_of_memory(std::uint64_t seed, Tally& tally);
/// The same under a key, with short key lifetimes. It also fails if a key has a nonce twice.
void run_trial_under_key(std::uint64_t seed, Tally& tally, bool is_short_of_memory = false);

}  // namespace spindrift::property
