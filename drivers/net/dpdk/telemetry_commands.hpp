#pragma once

#include "monitor/subject.hpp"

namespace spindrift::dpdk {

/// While it lives, DPDK's telemetry socket answers /spindrift/devices and /spindrift/counters,NAME.
class TelemetryCommands : NonMovable {
 public:
  explicit TelemetryCommands(const monitor::Subjects& subjects);
  ~TelemetryCommands();
};

}  // namespace spindrift::dpdk
