// A configuration says what a daemon is to serve. See doc/configuration.md.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/origins.hpp"
#include "config/setting.hpp"
#include "engine/device.hpp"
#include "netlink/interfaces.hpp"
#include "node/config/options.hpp"
#include "runtime/core_runtime.hpp"

namespace spindrift::node {

inline constexpr int config_version = 1;

struct TenantSettings {
  config::Origins origins{};
  std::string name{};
  std::string device{};
  engine::Tenancy tenancy{};
  double weight = 1;
  std::optional<std::filesystem::path> directory{};
  std::optional<uid_t> user{};
  std::optional<gid_t> group{};
  KeyFile key_file{};  // Without one, it has its device's.
  // These are for one that has a PCI function.
  std::optional<std::filesystem::path> vhost_user_socket{};
  std::string dma_device{};

  /// Returns the PCI address with which the DMA device's name begins, or nothing.
  std::string dma_adapter() const;
};

enum class Driver : std::uint8_t { socket, af_packet, af_xdp, dpdk };
std::string name_of(Driver driver);

struct DeviceSettings {
  config::Origins origins{};
  engine::DeviceConfig device{};
  std::string interface {};
  Driver driver = Driver::socket;
  std::optional<BitRate> rate{};
  KeyFile key_file{};  // Without one, it gets the configuration's.
  /// This stays empty, so a plug-in's path must be absolute: others may read the file elsewhere.
  std::filesystem::path directory{};
  // These are for a port that DPDK owns.
  std::string dpdk{};
  std::string vf{};  // A VMBus device sends through this PCI function while it is there.
  std::uint16_t mtu = 1500;
  std::vector<netlink::Prefix> addresses{};
  std::map<std::string, std::string> spellings{};  // This has the file's text for each key.
};

enum class Hugepages : std::uint8_t { where_present, always, none };

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;

  bool operator==(const Endpoint&) const = default;
};

struct Config {
  config::Origins origins{};
  std::optional<std::filesystem::path> run_directory{};
  std::uint16_t cores = 1;
  std::vector<unsigned> cpus{};  // Each core has one, or none has.
  runtime::Idle idle = runtime::Idle::sleep;
  Hugepages hugepages = Hugepages::where_present;
  std::optional<Endpoint> metrics{};
  KeyFile key_file{};
  std::vector<DeviceSettings> devices{};
  std::vector<TenantSettings> tenants{};
  std::string text{};  // It is its file's, or would give the same interfaces and drivers.

  std::vector<const TenantSettings*> tenants_on(const DeviceSettings& device) const;
  /// Returns the tenant's own, or else its device's.
  KeyFile key_file_of(const TenantSettings& tenant) const;
  /// Returns whether one has a key file of its own.
  bool has_tenant_with_key() const;
};

/// Takes a number, or the name of a user of this host.
config::Syntax<uid_t> user_syntax();

// These throw UsageError.
Config load_config(const DaemonOptions& options);
/// Reads only this one key of a file.
std::optional<std::filesystem::path> run_directory_in(const std::string& file);
// These look for what it needs on this host, and change nothing.
void check_cpus(const Config& config);
void check_ports(const Config& config);
void check_hugepages(const Config& config);
void check_keys(const Config& config);
/// Makes all four checks, and looks for tenants' DMA devices.
void check_against_host(const Config& config);
/// This is the part of check_ports() that a reload repeats.
void check_tenants_addresses(const Config& config);

}  // namespace spindrift::node
