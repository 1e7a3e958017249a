#pragma once

#include "node/backend.hpp"
#include "perf/traffic.hpp"

namespace spindrift::perf {

/// This is the backend of the engine inside one end of a run. The mode `raw` gives it no device.
/// Devices after the first are tenants on its port, with the addresses of further targets.
class Adapter final : public node::Backend, net::RouteResolver {
 public:
  /// The cores pump `application` after each burst.
  Adapter(const Plan& plan, net::PortPoller& application)
      : plan_(plan), application_(application) {}

  Shape shape() const override;
  void add_devices(runtime::CoreRuntime& runtime) override;
  std::vector<net::PortPoller*> pollers() override { return {&application_}; }
  std::vector<unsigned> cpus_for(std::size_t core) const override;

  void meet(const PeerInfo& peer) { next_hop_.mac = plan_.port.next_hop.value_or(peer.mac); }

 private:
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& /*peer*/,
                                               std::uint32_t /*scope*/) override {
    return wire::LocalAddress{plan_.port.address};
  }
  bool has_route(const wire::AddressPair& /*ends*/) override { return true; }
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& /*ends*/) override {
    return next_hop_;
  }

  const Plan& plan_;
  net::PortPoller& application_;
  net::NextHop next_hop_;
};

}  // namespace spindrift::perf
