// Cores, the devices that they serve, and the connection manager, which runs on the first core.
//
// Each core may poll on a thread of its own. Everything else here, and in devices and sessions, is
// for a moment at which all of them stand still between bursts.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "cm/manager.hpp"
#include "engine/core.hpp"
#include "engine/device.hpp"

namespace spindrift::engine {

class Engine : NonMovable {
 public:
  /// Has a core for each clock. Sessions must be destroyed before their engine.
  Engine(std::span<net::Clock* const> clocks, std::uint64_t seed, const BufferLimits& limits = {});

  /// The device is served by as many cores, from the first on, as it has ports.
  Device& add_device(DeviceConfig config, net::RouteResolver& resolver,
                     std::span<net::PortQueue* const> ports);
  /// On the ports of another. It has a connection manager of its own, which knows no other device.
  Device& add_tenant(DeviceConfig config, net::RouteResolver& resolver, Device& parent);

  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }
  const Core::All& cores() const { return cores_; }
  cm::Manager& cm() { return cm_; }
  const cm::Manager& cm() const { return cm_; }

  /// One burst of each core, on this thread. Returns whether any did anything.
  bool poll();
  Instant next_deadline();
  bool has_lacked_memory() const;

 private:
  Core::All cores_;
  cm::Manager cm_;
  std::deque<cm::Manager> tenants_cms_;
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace spindrift::engine
