// A configuration's device and a scenario's hosts both have these keys.
#pragma once

#include "config/values.hpp"
#include "engine/device.hpp"
#include "node/config/algorithm_choice.hpp"

namespace spindrift::node {

/// The table has a `device`, and the `directory` from which a plug-in's path is taken.
template <class Table>
config::Schema<Table> with_transport_keys(config::Schema<Table> keys) {
  using Device = engine::DeviceConfig;
  const config::Schema<Table> shared{
      config::transport_setting<Table>(config::nested<&Table::device, &Device::spray>,
                                       config::Case::any),
      cc_setting<Table>(config::nested<&Table::device, &Device::channel_controller>),
      {"plain_cc", "an algorithm that needs no telemetry, which plain RoCEv2 cannot carry",
       [](Table& table, const std::string& text) {
         table.device.plain_controller = choose_algorithm(anchored(text, table.directory));
         return !table.device.plain_controller.needs_telemetry;
       },
       config::Form::joined},
      config::path_policy_setting<Table>(
          config::nested<&Table::device, &Device::paths, &spray::PathSettings::policy>),
      config::source_ports_setting<Table>(
          config::nested<&Table::device, &Device::paths, &spray::PathSettings::pinned_ports>),
      {"cnp_interval", config::time("1us", "1s"),
       config::nested<&Table::device, &Device::cnp_interval>},
  };
  keys.insert(keys.end(), shared.begin(), shared.end());
  return keys;
}

template <class Table>
void check_transport_keys(const Table& table) {
  if (table.device.paths.lacks_ports())
    table.origins.refuse("path_policy", "no ports to pin", "`source_ports` too");
}

}  // namespace spindrift::node
