// Middleware that cannot use a device falls back to TCP or shared memory without a word.
#pragma once

#include <cstdint>

#include "abi/requests.hpp"

namespace spindrift::launch {

void report_disuse(abi::ReadUsage::Reply usage);

/// Returns the wait status to end with: the command's, or a failure if it succeeded with too
/// little.
int require_traffic(int status, std::uint64_t carried, std::uint64_t required);

}  // namespace spindrift::launch
