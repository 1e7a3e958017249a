// The doctor's checks of a device's interface, and of the adapters under it.
#pragma once

#include <optional>
#include <vector>

#include "inspect/fields.hpp"
#include "inspect/findings.hpp"
#include "netlink/topology.hpp"
#include "node/config/config.hpp"

namespace spindrift::app::inspect {

/// The interfaces around an engine. From another network namespace none can be seen.
class EngineHost : NonMovable {
 public:
  /// Takes the statistics of all of the engine's devices.
  explicit EngineHost(const Json& statistics);

  const netlink::Topology& topology() const { return topology_; }
  /// Returns null if the device is emulated, or its interface cannot be seen.
  const netlink::NetworkInterface* interface_of(const Json& device) const;
  /// Returns those of the device and of its tenants.
  std::vector<wire::IpAddress> addresses_of(const Json& device) const;
  std::vector<wire::IpAddress> all_addresses() const;

 private:
  Json devices_;
  std::vector<netlink::NetworkInterface> interfaces_;
  netlink::Topology topology_{interfaces_};
};

void check_link(Findings& findings, const EngineHost& host, const Json& device);
/// Without an engine, this looks at the configuration's adapters, or else at all.
void check_idle_adapters(Findings& findings, const std::optional<node::Config>& config);

}  // namespace spindrift::app::inspect
