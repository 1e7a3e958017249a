// What every engine process does, whatever its devices are on.
#pragma once

#include <filesystem>
#include <functional>

#include "control/server.hpp"
#include "fabric/fabric.hpp"

namespace spindrift::app {

struct Service {
  std::filesystem::path directory;
  control::Lifetime lifetime;
  os::Descriptor founder{};

  std::filesystem::path make_sysfs_root() const;
  /// Offers the crew's devices to applications, until the engine is no longer wanted.
  void serve(control::Crew& crew, control::Crew::Duties duties, const fabric::Counters* fabric,
             const std::function<void(control::Server&)>& on_ready = {}) &&;
};

/// Call before any thread starts.
void prepare_process();
/// Readable once one of those has come.
os::Descriptor watch_stop_signals();
void silence(int descriptor);

}  // namespace spindrift::app
