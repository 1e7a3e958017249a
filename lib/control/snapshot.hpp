// Gathers what `spindrift stat` shows. Each core is asked in slices, and goes on polling between
// them, so the values are not all of one instant.
#pragma once

#include "abi/inspection.hpp"
#include "control/client.hpp"
#include "control/viewer.hpp"
#include "monitor/snapshot.hpp"
#include "runtime/core_runtime.hpp"

namespace spindrift::control {

/// `fabric` belongs to the first core, and is null outside a lab.
monitor::Snapshot take_snapshot(runtime::CoreRuntime& runtime,
                                std::span<const Client* const> clients,
                                const fabric::Counters* fabric, const Viewer& viewer,
                                const abi::ReadStatistics& wanted);

}  // namespace spindrift::control
