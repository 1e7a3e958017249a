// Reading a configuration from TOML or from options.
#include "node/config/config.hpp"

#include "config/toml_file.hpp"
#include "node/config/config_keys.hpp"

namespace spindrift::node {
namespace {

template <class Table>
void apply_option(const config::Keys<Table>& keys, Table& table, const char* key,
                  const char* option, const std::string& text) {
  table.origins.add(key, option);
  std::ranges::find(keys, key, &config::Key<Table>::name)->apply(table, text);
}

template <class Table>
std::string hint_if_among(const config::Keys<Table>& keys, const toml::key& name,
                          const char* hint) {
  return std::ranges::count(keys, name.str(), &config::Key<Table>::name) > 0 ? hint : "";
}

/// `hint` is for a key that is one of `others`.
template <class Table, class Other>
Table read_table(const config::TomlFile& file, const toml::node& node,
                 const config::Keys<Table>& keys, const config::Keys<Other>& others,
                 const char* hint) {
  Table table{config::Origins{file.origin(node.source())}};
  for (const auto& [name, value] : *node.as_table()) {
    config::read_key(keys, table, std::string{name.str()}, value, file.origin(name.source()),
                     {hint_if_among(others, name, hint)});
  }
  return table;
}

Config read_config(const std::string& path) {
  const config::TomlFile file{path, "--config"};
  file.require_version(config_version);
  Config config{.origins = config::Origins{path + ":1"}, .text = file.text()};
  for (const auto& [name, value] : file.top()) {
    if (name == "device") {
      config.origins.add("device", file.origin(name.source()) + ": device");
      for (const toml::node& table : file.tables_in(name, value)) {
        config.devices.push_back(read_table(file, table, device_keys(), daemon_keys(),
                                            " (it belongs above the first [[device]])"));
      }
    } else if (name == "tenant") {
      for (const toml::node& table : file.tables_in(name, value)) {
        config.tenants.push_back(
            read_table(file, table, tenant_keys(), device_keys(), " (a tenant has its device's)"));
      }
    } else {
      config::read_key(daemon_keys(), config, std::string{name.str()}, value,
                       file.origin(name.source()),
                       {hint_if_among(device_keys(), name, " (it belongs under a [[device]])"),
                        {"[[device]]", "[[tenant]]"}});
    }
  }
  return config;
}

Config config_from(const DaemonOptions& options) {
  if (options.file.has_value() != options.interfaces.empty()) {
    throw config::UsageError{fmt::format("daemon: {}; expected --iface NAME or --config FILE",
                                         options.file ? "both are given" : "nothing to serve")};
  }
  if (options.file) {
    if (options.driver || options.cores) {
      throw config::UsageError{
          fmt::format("{}: the configuration decides this; expected it only with --iface",
                      options.driver ? "--driver" : "--cores")};
    }
    return read_config(*options.file);
  }
  Config config{.origins = config::Origins{"--iface"},
                .text = fmt::format("version = {}\n", config_version)};
  if (options.cores) apply_option(daemon_keys(), config, "cores", "--cores", *options.cores);
  for (const std::string& interface : options.interfaces) {
    DeviceSettings& settings = config.devices.emplace_back();
    apply_option(device_keys(), settings, "interface", "--iface", interface);
    if (options.driver)
      apply_option(device_keys(), settings, "driver", "--driver", *options.driver);
    config.text += fmt::format("[[device]]\ninterface = {:?}\ndriver = {:?}\n", interface,
                               name_of(settings.driver));
  }
  return config;
}

}  // namespace

std::vector<const TenantSettings*> Config::tenants_on(const DeviceSettings& device) const {
  std::vector<const TenantSettings*> found;
  for (const TenantSettings& tenant : tenants) {
    if (tenant.device == device.device.name) found.push_back(&tenant);
  }
  return found;
}

Config load_config(const DaemonOptions& options) {
  Config config = config_from(options);
  if (options.metrics)
    apply_option(daemon_keys(), config, "metrics", "--metrics", *options.metrics);
  complete(config);
  complete_tenants(config);
  return config;
}

}  // namespace spindrift::node
