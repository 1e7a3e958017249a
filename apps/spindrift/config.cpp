// Reading a configuration from TOML or from options.
#include "config.hpp"

#include "config_keys.hpp"
#include "toml_file.hpp"

namespace spindrift::app {
namespace {

template <class Table>
void apply_option(const Keys<Table>& keys, Table& table, const char* key, const char* option,
                  const std::string& text) {
  table.origins.add(key, option);
  std::ranges::find(keys, key, &Key<Table>::name)->apply(table, text);
}

template <class Table>
std::string hint_if_among(const Keys<Table>& keys, const toml::key& name, const char* hint) {
  return std::ranges::count(keys, name.str(), &Key<Table>::name) > 0 ? hint : "";
}

DeviceSettings read_device(const TomlFile& file, const toml::table& table) {
  DeviceSettings settings{Origins{file.origin(table.source())}};
  for (const auto& [name, value] : table) {
    read_key(device_keys(), settings, std::string{name.str()}, value, file.origin(name.source()),
             {hint_if_among(daemon_keys(), name, " (it belongs above the first [[device]])")});
  }
  return settings;
}

TenantSettings read_tenant(const TomlFile& file, const toml::table& table) {
  TenantSettings settings{Origins{file.origin(table.source())}};
  for (const auto& [name, value] : table) {
    read_key(tenant_keys(), settings, std::string{name.str()}, value, file.origin(name.source()),
             {hint_if_among(device_keys(), name, " (a tenant has its device's)")});
  }
  return settings;
}

Config read_config(const std::string& path) {
  const TomlFile file{path, "--config"};
  file.require_version(config_version);
  Config config{.origins = Origins{path + ":1"}, .text = file.text()};
  for (const auto& [name, value] : file.top()) {
    if (name == "device") {
      config.origins.add("device", file.origin(name.source()) + ": device");
      for (const toml::node& table : file.tables_in(name, value))
        config.devices.push_back(read_device(file, *table.as_table()));
    } else if (name == "tenant") {
      for (const toml::node& table : file.tables_in(name, value))
        config.tenants.push_back(read_tenant(file, *table.as_table()));
    } else {
      read_key(daemon_keys(), config, std::string{name.str()}, value, file.origin(name.source()),
               {hint_if_among(device_keys(), name, " (it belongs under a [[device]])"),
                {"[[device]]", "[[tenant]]"}});
    }
  }
  return config;
}

Config config_from(const DaemonOptions& options) {
  if (options.file.has_value() != options.interfaces.empty()) {
    throw UsageError{fmt::format("daemon: {}; expected --iface NAME or --config FILE",
                                 options.file ? "both are given" : "nothing to serve")};
  }
  if (options.file) {
    if (options.driver || options.cores) {
      throw UsageError{
          fmt::format("{}: the configuration decides this; expected it only with --iface",
                      options.driver ? "--driver" : "--cores")};
    }
    return read_config(*options.file);
  }
  Config config{.origins = Origins{"--iface"}};
  if (options.cores) apply_option(daemon_keys(), config, "cores", "--cores", *options.cores);
  for (const std::string& interface : options.interfaces) {
    DeviceSettings& settings = config.devices.emplace_back();
    apply_option(device_keys(), settings, "interface", "--iface", interface);
    if (options.driver)
      apply_option(device_keys(), settings, "driver", "--driver", *options.driver);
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

}  // namespace spindrift::app
