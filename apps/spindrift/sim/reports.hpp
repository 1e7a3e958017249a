// These are the ways of showing a study's results.
#pragma once

#include <string>

#include "sim/study.hpp"
#include "table.hpp"

namespace spindrift::app::simulator {

using sim::Run;
using sim::Study;

Table table_of_runs(const Study& study);
Table table_of_traffic(const Study& study);

std::string as_text(const Study& study);
std::string as_json(const Study& study);
std::string as_html(const Study& study);

}  // namespace spindrift::app::simulator
