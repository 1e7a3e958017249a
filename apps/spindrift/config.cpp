// Reading a configuration from TOML or from options.
#include "config.hpp"

#include <toml++/toml.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "config_keys.hpp"
#include "values.hpp"

namespace spindrift::app {
namespace {

constexpr std::size_t largest_file = 1 << 20;

template <class Table>
void apply(const Key<Table>& key, Table& table, const std::string& text) {
  if (!key.read(table, text))
    table.origins.refuse(key.name, fmt::format("bad value {:?}", text), key.accepted);
}

template <class Table>
void apply_option(const std::vector<Key<Table>>& keys, Table& table, const char* key,
                  const char* option, const std::string& text) {
  table.origins.add(key, option);
  apply(*std::ranges::find(keys, key, &Key<Table>::name), table, text);
}

/// A number means the same with quotes or without.
std::string text_of(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* number = value.as_integer()) return std::to_string(number->get());
  std::ostringstream printed;
  value.visit([&](const auto& concrete) { printed << concrete; });
  return printed.str();
}

class FileReader {
 public:
  explicit FileReader(std::string path) : path_(std::move(path)) {}

  Config read() const {
    Config config{.origins = Origins{path_ + ":1"}, .text = contents()};
    const toml::table top = parse(config.text);
    // First, because a later version's keys are unknown here.
    const auto version = top.find("version");
    if (version == top.end())
      config.origins.refuse("version", "no version",
                            fmt::format("`version = {}` at the top", config_version));
    read_key(daemon_keys(), config, version->first, version->second);
    for (const auto& [key, value] : top) {
      if (key == "device") {
        read_devices(config, key, value);
      } else {
        read_key(daemon_keys(), config, key, value);
      }
    }
    return config;
  }

 private:
  std::string origin(const toml::source_region& source) const {
    return fmt::format("{}:{}", path_, std::max(source.begin.line, 1U));
  }

  std::string contents() const {
    std::string text(largest_file + 1, '\0');
    std::ifstream file{path_, std::ios::binary};
    file.read(text.data(), std::ssize(text));
    if (!file.is_open() || file.bad()) {
      throw UsageError{fmt::format("--config: cannot read {:?} ({}); expected a TOML file", path_,
                                   std::strerror(errno))};
    }
    text.resize(static_cast<std::size_t>(file.gcount()));
    if (text.size() > largest_file || text.find('\0') != std::string::npos) {
      throw UsageError{fmt::format(
          "{}:1: this is UTF-16, or not a configuration; expected TOML in UTF-8", path_)};
    }
    return text;
  }

  toml::table parse(const std::string& text) const {
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      throw UsageError{
          fmt::format("{}: {}; expected TOML in UTF-8, with quotes around words and units, as in "
                      "rate = \"10G\"",
                      origin(error.source()), error.description())};
    }
  }

  void read_devices(Config& config, const toml::key& key, const toml::node& value) const {
    config.origins.add("device", origin(key.source()) + ": device");
    if (!value.is_array_of_tables())
      config.origins.refuse("device", "not a list of tables", "[[device]], in double brackets");
    for (const toml::node& table : *value.as_array()) {
      DeviceSettings& settings =
          config.devices.emplace_back(DeviceSettings{Origins{origin(table.source())}});
      for (const auto& [name, given] : *table.as_table())
        read_key(device_keys(), settings, name, given);
    }
  }

  template <class Table>
  void read_key(const std::vector<Key<Table>>& keys, Table& table, const toml::key& name,
                const toml::node& value) const {
    const auto key = std::ranges::find(keys, name.str(), &Key<Table>::name);
    if (key == keys.end()) refuse_unknown(keys, name);
    table.origins.add(key->name, fmt::format("{}: {}", origin(name.source()), key->name));
    if (key->is_list != value.is_array() || value.is_table()) {
      table.origins.refuse(key->name, fmt::format("bad value {:?}", text_of(value)), key->accepted);
    }
    if (!key->is_list) return apply(*key, table, text_of(value));
    for (const toml::node& item : *value.as_array()) apply(*key, table, text_of(item));
  }

  template <class Table>
  [[noreturn]] void refuse_unknown(const std::vector<Key<Table>>& keys,
                                   const toml::key& name) const {
    constexpr bool is_top = std::is_same_v<Table, Config>;
    std::vector<std::string> names;
    names.reserve(keys.size() + 1);
    for (const Key<Table>& key : keys) names.push_back(key.name);
    if (is_top) names.emplace_back("[[device]]");
    const bool is_misplaced =
        is_top ? std::ranges::count(device_keys(), name.str(), &Key<DeviceSettings>::name) > 0
               : std::ranges::count(daemon_keys(), name.str(), &Key<Config>::name) > 0;
    const char* hint =
        is_top ? " (it belongs under a [[device]])" : " (it belongs above the first [[device]])";
    throw UsageError{fmt::format("{}: unknown key {:?}{}; expected {}", origin(name.source()),
                                 name.str(), is_misplaced ? hint : "", one_of(names))};
  }

  std::string path_;
};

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
    return FileReader{*options.file}.read();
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

Config load_config(const DaemonOptions& options) {
  Config config = config_from(options);
  complete(config);
  return config;
}

}  // namespace spindrift::app
