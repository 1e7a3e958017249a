#pragma once

#include <string>

#include "abi/inspection.hpp"
#include "client/connection.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::node {

/// Returns the statistics as JSON.
std::string read_statistics(client::Connection& engine, const abi::ReadStatistics& wanted = {});
/// Returns the sum over all the engines that the lab has had.
std::string read_statistics(const InProcessDirectory& lab, const abi::ReadStatistics& wanted = {});
abi::Payload read_payload(const InProcessDirectory& lab);

}  // namespace spindrift::node
