#pragma once

#include <string>

#include "monitor/subject.hpp"

namespace spindrift::monitor {

/// In Prometheus's text format.
std::string metrics_text(const Subjects& subjects, bool with_tenants);

}  // namespace spindrift::monitor
