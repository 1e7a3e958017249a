// Between the provider and an engine that it has loaded into the application. Both come from one
// build. Requests and work still go through the socket and the rings.
#pragma once

#include "base/non_movable.hpp"

namespace spindrift::abi {

/// Names the engine's library. It counts only while the run directory has the subdirectory below.
inline constexpr const char* engine_library_variable = "SPINDRIFT_ENGINE";
inline constexpr const char* in_process_directory_name = "spindrift-in-process";

class InProcessEngine : public Interface {
 public:
  /// Returns the directory of the engine's socket.
  virtual const char* directory() const noexcept = 0;
  /// Does some of the engine's work on the calling thread.
  virtual void drive() noexcept = 0;
  /// The application may be about to block.
  virtual void expect_absence() noexcept = 0;
  /// Gives up the devices that are no longer used.
  virtual void on_close() noexcept = 0;
  /// Call it before _exit, which runs no handler. It waits until the peers have their last ACKs.
  virtual void on_immediate_exit() noexcept = 0;
  /// This is the last call in the child of a fork.
  virtual void forsake() noexcept = 0;
};

/// Gives null and an errno, having said why, if it cannot. The engine lasts as long as the process.
using StartEngine = InProcessEngine* (*)(const char* run_directory);
inline constexpr const char* start_engine_symbol = "spindrift_start_engine";

}  // namespace spindrift::abi
