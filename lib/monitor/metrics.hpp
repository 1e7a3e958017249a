#pragma once

#include <string>

#include "monitor/subject.hpp"

namespace spindrift::monitor {

/// Returns the counters in Prometheus's text format.
std::string metrics_text(const Subjects& subjects, bool with_tenants);

}  // namespace spindrift::monitor
