// The keys of a configuration, and how their values are read.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config.hpp"

namespace spindrift::app {

template <class Table>
struct Key {
  std::string name;
  std::string accepted;
  /// Returns false if the value is not among those accepted. A list's items come one by one.
  std::function<bool(Table&, const std::string&)> read;
  bool is_list = false;
};

const std::vector<Key<Config>>& daemon_keys();
const std::vector<Key<DeviceSettings>>& device_keys();

/// Fills in what follows from the rest. Throws UsageError if keys contradict each other.
void complete(Config& config);

}  // namespace spindrift::app
