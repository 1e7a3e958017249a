#include "launch/engine_keys.hpp"

#include <nlohmann/json.hpp>

#include "node/statistics.hpp"
#include "os/log.hpp"

namespace spindrift::launch {
namespace {

using Json = nlohmann::json;

std::vector<std::string> ids_in(const std::string& origin, const node::KeyFile& file) {
  std::vector<std::string> ids;
  for (const wire::KeyId id : node::check_key_file(origin, file)) ids.push_back(to_string(id));
  return ids;
}

}  // namespace

WantedKeys::WantedKeys(const node::KeyFile& option, const std::optional<node::Config>& config)
    : accepted_(ids_in("--key", option)), is_for_all_(option || (config && config->key_file)) {
  if (!config) return;
  for (const node::DeviceSettings& settings : config->devices) {
    if (settings.device.has_key()) configured_.push_back(settings.device.name);
  }
}

void WantedKeys::require(const std::string& device, const std::vector<std::string>& ids,
                         const std::filesystem::path& directory) const {
  const bool lacks_one =
      ids.empty() && (is_for_all_ || std::ranges::count(configured_, device) > 0);
  // During a rotation the engine may use another of the file's keys than the first.
  const bool has_another =
      !accepted_.empty() && !ids.empty() && std::ranges::count(accepted_, ids.front()) == 0;
  if (!lacks_one && !has_another) return;
  throw std::runtime_error(
      fmt::format("the engine in {} serves {} with {}; stop it, or set {} to another directory",
                  directory.string(), device, lacks_one ? "no key" : "another key, " + ids.front(),
                  abi::run_directory_variable));
}

void WantedKeys::require_of(client::Connection& engine,
                            const std::filesystem::path& directory) const {
  if (!is_for_all_ && configured_.empty()) return;
  const Json statistics = Json::parse(node::read_statistics(engine));
  for (const Json& device : statistics.at("devices")) {
    // An operator is also shown the tenants, which the command cannot open from here.
    if (&device != &statistics.at("devices").front() && !device.at("tenant").is_null()) continue;
    require(device.at("name"), device.value("keys", std::vector<std::string>{}), directory);
  }
}

void WantedKeys::require_of(const node::InProcessDirectory& engines) const {
  if (!is_for_all_ && configured_.empty()) return;
  const std::filesystem::path directory = engines.path().parent_path();
  if (!engines.has_config())
    return require("its lab", ids_in("--key", engines.options().key_file), directory);
  for (const node::DeviceSettings& settings : engines.config().devices)
    require(settings.device.name, ids_in("key_file", settings.key_file), directory);
}

void report_key_troubles(const Json& statistics) {
  for (const Json& device : statistics.at("devices")) {
    for (const Json& peer : device.at("peers")) {
      if (peer.at("trouble").is_null()) continue;
      const auto text = [&](const char* key) { return peer.at(key).get<std::string>(); };
      os::log(fmt::format("{}: {} {}; {}", device.at("name").get<std::string>(), text("peer"),
                          text("trouble"), text("remedy")));
    }
  }
}

}  // namespace spindrift::launch
