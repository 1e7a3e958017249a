#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "monitor/counter_board.hpp"

namespace spindrift::monitor {

/// A device, as threads that are not its cores may know it.
struct Subject {
  Subject(engine::Device& device, const CounterBoard& board, std::filesystem::path root)
      : name(device.config().name),
        interface(device.link_state().interface),
        is_tenant(device.is_tenant()),
        counters(board.file_of(device)),
        sysfs_root(std::move(root)) {}

  std::string name;
  std::string interface;
  bool is_tenant;
  CounterView counters;
  std::filesystem::path sysfs_root;
  /// Brings the device's LinkCounters up to date. An adapter may be slow to answer.
  std::function<void()> ask_link{};
};

using Subjects = std::vector<Subject>;

}  // namespace spindrift::monitor
