// The one owner of the format that `spindrift stat --json` prints. Its keys are a released
// interface: see doc/monitoring.md.
#pragma once

#include <span>
#include <string>

#include "monitor/snapshot.hpp"

namespace spindrift::monitor {

/// Any thread may call it.
std::string to_json(const Snapshot& snapshot);

/// Returns an engine's statistics without what lasts only while it runs.
std::string as_ended(const std::string& json);

/// Adds up the statistics of several engines that have the same devices.
std::string sum_of(std::span<const std::string> jsons);

}  // namespace spindrift::monitor
