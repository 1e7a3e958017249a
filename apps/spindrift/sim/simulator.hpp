// `spindrift sim`. See doc/simulator.md.
#pragma once

#include <string>
#include <vector>

#include "config/setting.hpp"

namespace spindrift::app::simulator {

/// A value from the command line, for a key of the scenario such as "hosts.cc".
struct Setting {
  std::string option;
  std::string key;
  std::string value;
};

struct Request {
  std::string file{};
  std::vector<Setting> settings{};
  bool as_json = false;
  std::string report_file{};
};

const config::Schema<Request>& options();
void run(const Request& request);

}  // namespace spindrift::app::simulator
