// What every engine process does, whatever its devices are on.
#pragma once

#include <filesystem>
#include <functional>

#include "node/node.hpp"

namespace spindrift::node {

struct Service {
  std::filesystem::path directory;
  control::Lifetime lifetime;
  os::Descriptor founder{};
  os::Descriptor parting{};  // This alarm rings if the engine is going to outlive its launcher.
  std::function<void()> on_parting = [] {};  // It runs on the first core.
  os::Descriptor metrics{};                  // a listener for Prometheus, or none
  // The threads that do not poll run on these, if there are any.
  std::vector<unsigned> spare_cpus{};
  /// If this is given, root's engine opens its directory to the processes that it admits.
  bool (*admits)(pid_t) = nullptr;
  control::Reload reload{};  // Only a daemon has this.

  std::filesystem::path make_sysfs_root() const;
  /// Offers the node's devices to applications until the engine is no longer wanted. The caller
  /// becomes the control thread.
  void serve(Node& node, const std::function<void()>& on_ready = {}) &&;
};

/// Call before any thread starts.
void prepare_process();
/// An engine with a key calls this. A client of its own user could otherwise trace it, or read the
/// keys in its memory.
void hide_memory();

}  // namespace spindrift::node
