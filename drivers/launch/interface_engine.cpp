#include "launch/interface_engine.hpp"

#include <nlohmann/json.hpp>

#include "net/socket/listener.hpp"
#include "node/agent_record.hpp"
#include "node/run_directory.hpp"
#include "node/statistics.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::launch {
namespace fs = std::filesystem;
namespace {

using Json = nlohmann::json;

bool is_same_interface(const std::string& one, const std::string& other) {
  const unsigned index = netlink::index_of(one);
  return index != 0 && index == netlink::index_of(other);
}

/// Returns the device that has the interface as its own or as one of its VLANs, or null.
const Json* device_on(const Json& engine, const std::string& interface) {
  if (engine.value("network_namespace", os::network_namespace()) != os::network_namespace())
    return nullptr;
  const auto is_on_it = [&](const Json& each) {
    return is_same_interface(each.at("interface"), interface);
  };
  for (const Json& device : engine.at("devices")) {
    if (device.value("driver", "") != "emulated" &&
        (is_on_it(device) || std::ranges::any_of(device.at("gids"), is_on_it))) {
      return &device;
    }
  }
  return nullptr;
}

bool serves(const fs::path& directory, const node::Config& wanted) {
  // A card's interfaces and namespaces may well be called as this host's are.
  if (node::AgentRecord::in(directory)) return false;
  try {
    client::Connection connection{directory.string()};
    return device_on(Json::parse(node::read_statistics(connection)),
                     wanted.devices.front().interface) != nullptr;
  } catch (const std::system_error&) {
    return false;
  }
}

[[noreturn]] void refuse_interface(const fs::path& directory, const std::string& interface) {
  throw std::runtime_error(
      fmt::format("the engine in {} does not serve {}; stop it, or set {} to another directory",
                  directory.string(), interface, abi::run_directory_variable));
}

void require_driver(const node::DeviceSettings& wanted, const std::string& present) {
  if (!wanted.origins.has("driver") || present == node::name_of(wanted.driver)) return;
  throw std::runtime_error(
      fmt::format("an engine already serves {} with the driver {}; stop it, or leave out --driver",
                  wanted.interface, present));
}

}  // namespace

fs::path directory_for_interfaces(const node::Config& wanted) {
  if (auto named = node::named_run_directory()) return *named;
  for (const fs::path& daemon : {fs::path{node::system_directory}, node::user_directory()}) {
    if (serves(daemon, wanted)) return daemon;
  }
  for (const fs::path& own : node::served_interface_directories()) {
    if (serves(own, wanted)) return own;
  }
  const node::DeviceSettings& first = wanted.devices.front();
  const unsigned index = netlink::index_of(first.interface);
  // The check throws, and lists the interfaces that exist.
  if (index == 0) node::check_ports(wanted);
  return node::interface_directory(index);
}

void require_interfaces(client::Connection& engine, const fs::path& directory,
                        const node::Config& wanted) {
  node::refuse_on_agent(directory, "--iface",
                        "and has none of this host's interfaces; leave the option out");
  const Json statistics = Json::parse(node::read_statistics(engine));
  for (const node::DeviceSettings& settings : wanted.devices) {
    const Json* device = device_on(statistics, settings.interface);
    if (device == nullptr) refuse_interface(directory, settings.interface);
    require_driver(settings, device->value("driver", ""));
    // Programs take the first device unless they are told otherwise.
    if (statistics.at("devices").size() > wanted.devices.size()) {
      os::log(fmt::format("the running engine has other devices too; {} is {}", settings.interface,
                          device->at("name").get<std::string>()));
    }
  }
}

void require_interfaces(const node::InProcessDirectory& engines, const node::Config& wanted) {
  const node::Config present = engines.has_config() ? engines.config() : node::Config{};
  for (const node::DeviceSettings& settings : wanted.devices) {
    const auto found = std::ranges::find_if(present.devices, [&](const node::DeviceSettings& each) {
      return is_same_interface(each.interface, settings.interface);
    });
    if (found == present.devices.end())
      refuse_interface(engines.path().parent_path(), settings.interface);
    require_driver(settings, node::name_of(found->driver));
  }
}

void report_diagnoses(const Json& statistics, Duration since) {
  for (const Json& device : statistics.at("devices")) {
    const auto tell = [&](const std::string& text) {
      os::log(device.at("name").get<std::string>() + ": " + text);
    };
    if (!device.value("trouble", Json{}).is_null())
      tell(net::Trouble{device.at("trouble"), device.at("remedy")}.to_string());
    for (const Json& diagnosis : device.value("diagnoses", Json::array())) {
      if (diagnosis.at("age_ns") <= since.count()) tell(diagnosis.at("text"));
    }
  }
}

void report_unverified_packets(const Json& statistics) {
  for (const Json& device : statistics.at("devices")) {
    const std::uint64_t count = device.at("counters").at("rx_icrc_errors");
    if (count == 0 || device.value("sees_ipv4_identification", true)) continue;
    os::log(fmt::format("{}: {} packets failed their ICRC. {}",
                        device.at("name").get<std::string>(), count, net::foreign_stack_advice));
  }
}

}  // namespace spindrift::launch
