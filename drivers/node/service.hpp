// What every engine process does, whatever its devices are on.
#pragma once

#include <filesystem>
#include <functional>

#include "control/server.hpp"
#include "fabric/fabric.hpp"
#include "monitor/subject.hpp"

namespace spindrift::node {

struct Service {
  std::filesystem::path directory;
  control::Lifetime lifetime;
  os::Descriptor founder{};
  os::Descriptor parting{};  // an alarm that rings if the engine is going to outlive its launcher
  std::function<void()> on_parting = [] {};
  os::Descriptor metrics{};            // a listener for Prometheus, or none
  std::vector<unsigned> spare_cpus{};  // for the threads that do not poll, if there are any
  /// Adds what only the owner of the links knows of the device with that index.
  std::function<void(std::size_t, monitor::Subject&)> complete{};

  /// If this is given, root's engine opens its directory to the processes that it admits.
  bool (*admits)(pid_t) = nullptr;

  std::filesystem::path make_sysfs_root() const;
  /// Offers the crew's devices to applications, until the engine is no longer wanted.
  void serve(runtime::CoreRuntime& runtime, runtime::CoreRuntime::Duties duties,
             const fabric::Counters* fabric,
             const std::function<void(control::Server&)>& on_ready = {}) &&;
};

/// Call before any thread starts.
void prepare_process();

}  // namespace spindrift::node
