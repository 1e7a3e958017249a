// The engine that `lab` and `run` start for themselves, in a process of its own.
#pragma once

#include <sys/types.h>

#include "client/connection.hpp"
#include "node/run_directory.hpp"
#include "node/service.hpp"

namespace spindrift::launch {

/// An engine may take this long to end, or another to start.
inline constexpr Duration max_handover = 30s;

struct LeasedEngine {
  pid_t process;
  client::Connection lease;
  os::Descriptor parting{};  // Only the engine's founder has this alarm: see node::Service.
  os::Descriptor exit = os::watch_process(process);

  void await_exit() const;
};

/// Runs `serve` there, with no descriptor of this process but `kept`, and returns once it is
/// serving. The engine removes its run directory when it ends.
LeasedEngine start_private_engine(control::Lifetime lifetime, const node::RunDirectory& directory,
                                  const std::function<void(node::Service)>& serve,
                                  const os::Descriptor& kept = {});

}  // namespace spindrift::launch
