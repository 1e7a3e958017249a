#pragma once

#include "congestion/arguments.hpp"
#include "congestion/controller.hpp"

struct spindrift_cc_algorithm;

namespace spindrift::congestion {

/// Adapts an algorithm written to spindrift_cc.h, which must stay loaded. Throws BadValue.
Algorithm adapt_plugin(const spindrift_cc_algorithm& plugin, const Arguments::List& arguments);

}  // namespace spindrift::congestion
