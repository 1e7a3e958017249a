#pragma once

#include "monitor/subject.hpp"

namespace spindrift::ethdev {

/// While it lives, DPDK's telemetry socket answers /spindrift/devices and /spindrift/counters,NAME.
class TelemetryCommands : Pinned {
 public:
  explicit TelemetryCommands(const monitor::Subjects& subjects);
  ~TelemetryCommands();
};

}  // namespace spindrift::ethdev
