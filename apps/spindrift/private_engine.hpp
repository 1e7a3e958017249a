// The engine that `lab` and `run` start for themselves: a process of its own, with emulated hosts.
#pragma once

#include <sys/types.h>

#include "control/run_directory.hpp"
#include "control/server.hpp"
#include "options.hpp"
#include "queue/connection.hpp"

namespace spindrift::app {

/// Lab hosts count up from 127.0.0.1.
wire::IpAddress lab_address(std::uint32_t host);

struct LeasedEngine {
  pid_t process;
  queue::Connection lease;
};

/// Returns once the engine is serving. It removes its run directory when it ends.
LeasedEngine start_private_engine(const LabOptions& options, control::Lifetime lifetime,
                                  const control::RunDirectory& directory, os::Descriptor pcap);

}  // namespace spindrift::app
