// An adapter is an engine inside `perf`, on one end's port.
#pragma once

#include "engine/engine.hpp"
#include "perf/traffic.hpp"

namespace spindrift::perf {

class Adapter final : net::RouteResolver {
 public:
  /// Devices after the first are tenants on its port, with the addresses of further targets.
  Adapter(const Plan& plan, std::span<net::Clock* const> clocks, std::uint32_t devices = 1);

  engine::Device& device(std::size_t index) const { return *engine_.devices()[index]; }
  void meet(const PeerInfo& peer) { next_hop_.mac = plan_.backend.next_hop.value_or(peer.mac); }

  // A core calls the rest.
  engine::Core& core(CoreIndex index) const { return *engine_.cores()[index]; }
  /// Sets the counts of packets.
  void count(CoreIndex core, Tally& tally) const;

 private:
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& /*peer*/,
                                               std::uint32_t /*scope*/) override {
    return wire::LocalAddress{plan_.backend.address};
  }
  bool has_route(const wire::AddressPair& /*ends*/) override { return true; }
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& /*ends*/) override {
    return next_hop_;
  }

  const Plan& plan_;
  net::NextHop next_hop_;
  engine::Engine engine_;
};

}  // namespace spindrift::perf
