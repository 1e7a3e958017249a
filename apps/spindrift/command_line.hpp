#pragma once

#include <span>
#include <string>
#include <vector>

#include "inspect/request.hpp"
#include "node/config/options.hpp"
#include "perf/settings.hpp"
#include "sim/simulator.hpp"

namespace spindrift::app {

enum class Action { print, run, lab, daemon, perf, sim, env, stat, top, capture, doctor };

struct Invocation {
  Action action = Action::print;
  std::string text;  // to print: help, or the version
  std::vector<std::string> command;
  node::LabOptions lab;
  node::DaemonOptions daemon{};  // `run` has its file too
  perf::Request perf{};
  simulator::Request sim{};
  inspect::Request inspect{};
  bool for_shell = false;
  bool efa = false;
};

/// `words` leaves out the program's name. Throws UsageError.
Invocation parse_command_line(const std::vector<std::string>& words);

}  // namespace spindrift::app
