#pragma once

#include <string>

#include "queue/connection.hpp"

namespace spindrift::app {

/// As JSON.
std::string read_statistics(queue::Connection& engine);
/// What `spindrift stat` prints.
std::string stat_report(bool as_json);

}  // namespace spindrift::app
