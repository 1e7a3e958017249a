// A daemon's tenants: their devices, and the directories through which they are reached.
#pragma once

#include <deque>

#include "control/server.hpp"
#include "netlink/netlink_monitor.hpp"
#include "node/config/config.hpp"
#include "node/run_directory.hpp"

namespace spindrift::node {

class Tenants : NonMovable {
 public:
  /// Claims their directories.
  Tenants(const Config& config, const std::filesystem::path& run_directory);

  /// Call it once the engine has the tenants' parent devices.
  void add_devices(engine::Engine& engine, netlink::NetlinkMonitor& netlink_monitor);
  void open_listeners(control::Server& server) const;

 private:
  struct Tenant : NonMovable {
    Tenant(const TenantSettings& its_settings, RunDirectory its_directory)
        : settings(its_settings), directory(std::move(its_directory)) {}
    ~Tenant() { directory.remove(); }

    const TenantSettings& settings;
    RunDirectory directory;
    engine::Device* device = nullptr;
  };

  std::deque<Tenant> tenants_;
};

}  // namespace spindrift::node
