// The keys that a configuration's device and a scenario's hosts both have.
#pragma once

#include "config/keys.hpp"
#include "engine/device.hpp"
#include "node/config/algorithm_choice.hpp"

namespace spindrift::node {

/// The table has a `device`, and the `directory` from which a plug-in's path is taken.
template <class Table>
config::Keys<Table> with_transport_keys(config::Keys<Table> keys) {
  const auto algorithm = [](const Table& table, const std::string& text) {
    return choose_algorithm(anchored(text, table.directory));
  };
  const config::Keys<Table> shared{
      config::choice_key<Table, bool>("transport",
                                      [](Table & table) -> auto& { return table.device.spray; },
                                      {{"auto", true}, {"plain", false}}),
      {"cc", accepted_algorithms(),
       [=](Table& table, const std::string& text) {
         table.device.channel_controller = algorithm(table, text);
         return true;
       },
       config::Form::joined},
      {"plain_cc", "an algorithm that needs no telemetry, which plain RoCEv2 cannot carry",
       [=](Table& table, const std::string& text) {
         table.device.plain_controller = algorithm(table, text);
         return !table.device.plain_controller.needs_telemetry;
       },
       config::Form::joined},
      config::choice_key<Table>(
          "path_policy", [](Table & table) -> auto& { return table.device.paths.policy; },
          config::path_policies()),
      config::parsed_key<Table>(
          "source_ports", [](Table & table) -> auto& { return table.device.paths.pinned_ports; },
          config::source_ports, config::parse_source_ports, config::Form::joined),
      config::time_key<Table>(
          "cnp_interval", [](Table & table) -> auto& { return table.device.cnp_interval; }, "1us",
          "1s"),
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
