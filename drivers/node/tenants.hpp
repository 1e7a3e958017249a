// A daemon's tenants: their devices, and the directories through which they are reached.
#pragma once

#include <deque>

#include "control/run_directory.hpp"
#include "control/server.hpp"
#include "kernel/follower.hpp"
#include "node/config/config.hpp"

namespace spindrift::app {

class Tenants : Pinned {
 public:
  /// Claims their directories.
  Tenants(const Config& config, const std::filesystem::path& run_directory);

  /// Once the engine has the devices that they are on.
  void add_devices(engine::Engine& engine, kernel::Follower& follower);
  void open_entrances(control::Server& server) const;

 private:
  struct Tenant : Pinned {
    Tenant(const TenantSettings& its_settings, control::RunDirectory its_directory)
        : settings(its_settings), directory(std::move(its_directory)) {}
    ~Tenant() { directory.remove(); }

    const TenantSettings& settings;
    control::RunDirectory directory;
    engine::Device* device = nullptr;
  };

  std::deque<Tenant> tenants_;
};

}  // namespace spindrift::app
