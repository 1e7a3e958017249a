#pragma once

#include <string>

namespace spindrift::diagnostics {

/// Sends checked traffic between two RC queue pairs of each device, or only of the named one. It
/// goes through libibverbs as a program's would, so it needs the variables that `run` sets. Prints
/// a line for each device, and returns whether all passed. Throws if it finds no device.
bool run_self_test(const std::string& device);

}  // namespace spindrift::diagnostics
