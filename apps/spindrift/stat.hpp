#pragma once

#include <string>

#include "hosted_directory.hpp"
#include "queue/connection.hpp"

namespace spindrift::app {

/// As JSON.
std::string read_statistics(queue::Connection& engine);
/// The sum over all the engines that there have been.
std::string read_statistics(const HostedDirectory& lab);
/// What `spindrift stat` prints.
std::string stat_report(bool as_json);

}  // namespace spindrift::app
