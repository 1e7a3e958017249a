// A scenario file's runs, and the ways of showing them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/summary.hpp"
#include "table.hpp"

namespace spindrift::app::simulator {

struct Run {
  std::string name;
  sim::Scenario scenario;
  // Once it has ended.
  sim::Results results{};
  std::optional<sim::Summary> summary{};
};

struct Study {
  std::string name;
  std::string description;
  std::vector<Run> runs;
};

Table table_of_runs(const Study& study);
Table table_of_traffic(const Study& study);

std::string as_text(const Study& study);
std::string as_json(const Study& study);
std::string as_html(const Study& study);

}  // namespace spindrift::app::simulator
