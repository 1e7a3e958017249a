#pragma once

#include <string>

#include "node/in_process/hosted_directory.hpp"
#include "queue/connection.hpp"
#include "queue/inspection.hpp"

namespace spindrift::app {

/// As JSON.
std::string read_statistics(queue::Connection& engine, const queue::ReadStatistics& wanted = {});
/// The sum over all the engines that there have been.
std::string read_statistics(const HostedDirectory& lab, const queue::ReadStatistics& wanted = {});

}  // namespace spindrift::app
