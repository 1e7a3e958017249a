#pragma once

#include <string>

#include "abi/inspection.hpp"
#include "client/connection.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::node {

/// As JSON.
std::string read_statistics(client::Connection& engine, const abi::ReadStatistics& wanted = {});
/// The sum over all the engines that there have been.
std::string read_statistics(const InProcessDirectory& lab, const abi::ReadStatistics& wanted = {});

}  // namespace spindrift::node
