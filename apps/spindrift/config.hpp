// What a daemon is to serve, from a file or from the command line. See doc/configuration.md.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/crew.hpp"
#include "engine/device.hpp"
#include "ethdev/shared_link.hpp"
#include "options.hpp"

namespace spindrift::app {

inline constexpr int config_version = 1;

/// Where each key of a table was given, for messages about it.
class Origins {
 public:
  Origins() = default;
  explicit Origins(std::string table) : table_(std::move(table)) {}

  void add(const std::string& key, std::string origin) { keys_[key] = std::move(origin); }
  bool has(const std::string& key) const { return keys_.contains(key); }
  /// Throws UsageError.
  [[noreturn]] void refuse(const std::string& key, const std::string& problem,
                           const std::string& expected) const {
    throw UsageError{(has(key) ? keys_.at(key) : table_) + ": " + problem + "; expected " +
                     expected};
  }

 private:
  std::string table_;
  std::map<std::string, std::string> keys_;
};

struct DeviceSettings {
  Origins origins{};
  engine::DeviceConfig device{};
  std::string interface {};
  ethdev::SocketDriver driver = ethdev::SocketDriver::af_packet;
  std::optional<BitRate> rate{};
  // For a port that DPDK owns.
  std::string dpdk{};
  std::uint16_t mtu = 1500;
  std::vector<kernel::Prefix> addresses{};
};

enum class Hugepages : std::uint8_t { where_present, always, none };

struct Config {
  Origins origins{};
  std::optional<std::filesystem::path> run_directory{};
  std::uint16_t cores = 1;
  std::vector<unsigned> cpus{};  // one for each core, or none
  control::Idle idle = control::Idle::sleep;
  Hugepages hugepages = Hugepages::where_present;
  std::vector<DeviceSettings> devices{};
  std::string text{};  // of its file
};

// These throw UsageError.
Config load_config(const DaemonOptions& options);
/// Whether its interfaces, adapters, CPUs and memory are there. Changes nothing.
void check_against_host(const Config& config);

}  // namespace spindrift::app
