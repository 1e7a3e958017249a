// These commands look at a running engine. See doc/monitoring.md.
#pragma once

#include "inspect/request.hpp"

namespace spindrift::app::inspect {

void stat(const Request& request);
/// This is `stat --interval`.
void sample(const Request& request);
void top(const Request& request);
void capture(const Request& request);
/// Returns whether it found no problem.
bool doctor(const Request& request);
/// This is `doctor --report`.
void write_report(Request request);

}  // namespace spindrift::app::inspect
