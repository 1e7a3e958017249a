// Cores, the devices that they serve, and the connection manager.
//
// Each core may poll on a thread of its own. Everything else here, and the public calls of devices
// and sessions, belong to the control thread: see control_plane.hpp.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "cm/manager.hpp"
#include "engine/core.hpp"
#include "engine/device.hpp"

namespace spindrift::engine {

class Engine : NonMovable {
 public:
  /// It has a core for each clock. Sessions must be destroyed before their engine.
  Engine(std::span<net::Clock* const> clocks, std::uint64_t seed, const BufferLimits& limits = {},
         Messenger* messenger = nullptr);

  /// Call it before any core polls. The device is served by as many cores, from the first on, as
  /// the driver has queues.
  Device& add_device(DeviceConfig config, net::RouteResolver& resolver,
                     std::span<net::DriverQueue* const> queues);
  /// A tenant is on the port of another device. It has a connection manager of its own, which knows
  /// no other device. It may come and go while the cores poll. If this throws, nothing has changed.
  Device& add_tenant(DeviceConfig config, net::RouteResolver& resolver, Device& parent);
  /// Its sessions and its rdma_cm identifiers must have gone.
  void remove_tenant(Device& tenant);

  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }
  const Core::All& cores() const { return cores_; }
  ControlPlane& control() { return control_; }
  cm::Manager& cm() { return cm_; }
  const cm::Manager& cm() const { return cm_; }

  /// These three are for an engine on one thread. This runs a burst of each core, and returns
  /// whether any did anything.
  bool poll();
  Instant next_deadline();
  bool has_lacked_memory() const;

 private:
  Core::All cores_;
  ControlPlane control_;
  cm::Manager cm_;
  std::list<cm::Manager> tenants_cms_;
  std::deque<net::PortQueues> ports_;
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace spindrift::engine
