// The agent stands in for a daemon on a host whose engine is on a card.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/setting.hpp"

namespace spindrift::agent {

struct Options {
  std::string function{};      // It is a PCI address, as sysfs spells it.
  std::vector<uid_t> users{};  // Without any, it serves the first who opens the device.
  std::optional<std::filesystem::path> run_directory{};
};

const config::Schema<Options>& agent_options();

/// Serves until a signal stops it. Throws a message for a person.
void run_agent(const Options& options);

}  // namespace spindrift::agent
