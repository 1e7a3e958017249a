// These are the tables of a scenario file, and their keys.
#pragma once

#include <filesystem>

#include "config/origins.hpp"
#include "config/setting.hpp"
#include "sim/scenario.hpp"

namespace spindrift::app::simulator {

inline constexpr int scenario_version = 1;

struct TopTable : sim::Scenario {
  config::Origins origins{};
  std::string description{};
};

struct FabricTable : fabric::Conditions {
  config::Origins origins{};
};

struct HostsTable {
  config::Origins origins{};
  std::filesystem::path directory{};
  engine::DeviceConfig device{};
  std::optional<Duration> round_trip{};
};

struct TrafficTable : sim::Traffic {
  config::Origins origins{};
  std::filesystem::path directory{};
};

struct FaultTable : fabric::LinkFault {
  config::Origins origins{};
};

const config::Schema<TopTable>& top_keys();
const config::Schema<FabricTable>& fabric_keys();
const config::Schema<HostsTable>& hosts_keys();
const config::Schema<TrafficTable>& traffic_keys();
const config::Schema<FaultTable>& fault_keys();

struct Tables {
  TopTable top;
  FabricTable fabric;
  HostsTable hosts;
  std::vector<TrafficTable> traffic{};
  std::vector<FaultTable> faults{};
};

/// Fills in what follows from the rest. Throws UsageError if keys contradict each other.
sim::Scenario assemble(Tables tables);

}  // namespace spindrift::app::simulator
