#pragma once

#include <string>
#include <vector>

#include "diagnostics/engine.hpp"
#include "monitor/counter_board.hpp"

namespace spindrift::diagnostics {

/// This reads a device's counters from shared memory, so a sample asks the engine nothing.
class CounterSampler {
 public:
  CounterSampler(client::Connection& engine, std::string device);

  const std::string& name() const { return name_; }
  /// Returns the counters that have changed since the last call, and by how much.
  Json changes();

 private:
  std::string name_;
  monitor::CounterView view_;
  std::vector<std::uint64_t> values_ = view_.read();
};

}  // namespace spindrift::diagnostics
