// A configuration comes from TOML or from options.
#include "node/config/config.hpp"

#include "config/toml_file.hpp"
#include "node/config/config_keys.hpp"

namespace spindrift::node {
namespace {

/// Sets a key from the option that stands for it.
template <class Table>
void apply_option(const config::Schema<Table>& keys, Table& table, const char* key,
                  const std::string& text) {
  const config::Setting<Table>& setting = *config::find_key(keys, key);
  table.origins.add(key, setting.option);
  setting.apply_as_option(table, text);
}

/// Makes the option that stands for a key. It only keeps its text, for load_config() to read.
template <class Table>
config::Setting<DaemonOptions> option_for(const config::Schema<Table>& keys, const char* key,
                                          std::optional<std::string> DaemonOptions::*field) {
  return {*config::find_key(keys, key), config::any_text(), field};
}

template <class Table>
std::string hint_if_among(const config::Schema<Table>& keys, const toml::key& name,
                          const char* hint) {
  return config::find_key(keys, name.str()) != nullptr ? hint : "";
}

/// `hint` is for a key that is one of `others`.
template <class Table, class Other>
Table read_table(const config::TomlFile& file, const toml::node& node,
                 const config::Schema<Table>& keys, const config::Schema<Other>& others,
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
        for (const auto& [key, given] : *table.as_table())
          config.devices.back().spellings.emplace(key.str(), config::joined_text_of(given));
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
  if (options.cores) apply_option(daemon_keys(), config, "cores", *options.cores);
  for (const std::string& interface : options.interfaces) {
    DeviceSettings& settings = config.devices.emplace_back();
    apply_option(device_keys(), settings, "interface", interface);
    if (options.driver) apply_option(device_keys(), settings, "driver", *options.driver);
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

KeyFile Config::key_file_of(const TenantSettings& tenant) const {
  const auto name_of_device = [](const DeviceSettings& each) { return each.device.name; };
  return tenant.key_file ? tenant.key_file
                         : std::ranges::find(devices, tenant.device, name_of_device)->key_file;
}

bool Config::has_tenant_with_key() const {
  return std::ranges::any_of(tenants, [](const auto& each) { return each.key_file.has_value(); });
}

std::optional<std::filesystem::path> run_directory_in(const std::string& file) {
  const config::TomlFile toml{file, "--config"};
  Config config;
  if (const auto given = toml.top().find("run_directory"); given != toml.top().end()) {
    config::read_key(daemon_keys(), config, "run_directory", given->second,
                     toml.origin(given->first.source()));
  }
  return config.run_directory;
}

config::Schema<DaemonOptions> interface_options() {
  const auto add_interface = [](DaemonOptions& options, const std::string& text) {
    options.interfaces.push_back(text);
    return true;
  };
  return {{*config::find_key(device_keys(), "interface"), "", add_interface},
          option_for(device_keys(), "driver", &DaemonOptions::driver),
          key_setting(&DaemonOptions::key_file)};
}

config::Schema<DaemonOptions> daemon_options() {
  config::Schema<DaemonOptions> all = interface_options();
  all.insert(all.end(), {option_for(daemon_keys(), "cores", &DaemonOptions::cores),
                         {{"--config", "FILE", "Take everything from a TOML file"},
                          config::any_text(),
                          &DaemonOptions::file},
                         option_for(daemon_keys(), "metrics", &DaemonOptions::metrics)});
  return all;
}

Config load_config(const DaemonOptions& options) {
  Config config = config_from(options);
  if (options.metrics) apply_option(daemon_keys(), config, "metrics", *options.metrics);
  if (options.key_file) apply_option(daemon_keys(), config, "key_file", *options.key_file);
  complete(config);
  complete_tenants(config);
  return config;
}

}  // namespace spindrift::node
