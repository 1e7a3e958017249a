#pragma once

#include "perf/settings.hpp"

namespace spindrift::app::perf {

/// `spindrift perf`. Returns false if it has reported a failure and gone on.
bool run(Request request);

}  // namespace spindrift::app::perf
