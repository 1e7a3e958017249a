// The catalogue lists the algorithms that are built in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "congestion/arguments.hpp"
#include "congestion/controller.hpp"

namespace spindrift::congestion {

std::vector<std::string> algorithm_names();
/// Gives nothing for an unknown name. Throws BadValue for bad arguments.
std::optional<Algorithm> find_algorithm(const std::string& name, Arguments::List arguments = {});

Algorithm default_for_channels();
Algorithm default_for_plain_peers();

}  // namespace spindrift::congestion
