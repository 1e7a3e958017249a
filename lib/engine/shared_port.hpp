// A port that has tenants. Its own device reads it, and this gives each frame to the device that
// has its address. All of them send in the turns that it gives.
#pragma once

#include <map>
#include <vector>

#include "engine/device_slice.hpp"
#include "net/route_resolver.hpp"
#include "sched/shares.hpp"

namespace spindrift::engine {

class SharedPort : NonMovable {
 public:
  explicit SharedPort(Device& owner);

  const Device& owner() const { return *devices_.front(); }
  /// With the owner first.
  const std::vector<Device*>& devices() const { return devices_; }
  void add(Device& device);
  void follow(const net::LinkState& link);

  // For a core.
  void on_arrival(CoreIndex core, wire::Packet frame);
  /// After the slices' own.
  bool pull(Core& core);
  void on_sent(Core& core, Bytes size) { shares_.on_sent(size, Instant{core.clock.timestamp()}); }
  /// How long until pull() can give a turn that is wanted, if one is.
  std::optional<Duration> wait(Core& core) const;

 private:
  sched::Shares shares_;
  std::vector<sched::Shares::Scheduler> schedulers_;  // by core
  std::vector<Device*> devices_;
  std::map<wire::IpAddress, Device*> tenants_;
};

}  // namespace spindrift::engine
