// Finds a device's routes and next hops in the kernel, for one interface and the VLANs on it.
// Except where it says otherwise, all of this runs on the control thread.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/mpsc_queue.hpp"
#include "engine/engine.hpp"
#include "netlink/diagnoser.hpp"
#include "netlink/interfaces.hpp"
#include "netlink/routes.hpp"

namespace spindrift::netlink {

/// What is known of a port besides what its interface says.
struct PortFacts {
  std::uint32_t interface = 0;
  std::uint16_t frame_limit = 0;  // the largest IP packet that the port can take
  std::function<std::optional<BitRate>()> rate;
  /// This says which of the interface's addresses are this device's, where tenants have some.
  std::function<bool(const wire::IpAddress&)> has_address = [](const auto& /*any*/) {
    return true;
  };
  BitRate assumed_rate = BitRate::gigabits(10);  // It applies if the link reports no rate.
  /// If the port's packets go through the kernel, that finds their next hop.
  bool kernel_routes = false;
  std::size_t sealing_overhead = 0;  // It is the device's, and a key leaves less for the RoCE MTU.
  /// This is called when the interface or one of its VLANs comes or goes.
  std::function<void(const VlanInterfaces&, engine::ControlPlane&)> on_interfaces{};
};

/// Returns the state of the port's link, given all interfaces. What a missing one cannot say stays
/// as it was.
net::LinkState link_state_of(const PortFacts& facts, const std::vector<NetworkInterface>& all,
                             net::LinkState link = {});

class KernelResolver final : public net::RouteResolver {
 public:
  struct Services {
    engine::Engine& engine;
    Netlink& netlink;
    Diagnoser& diagnoser;
    const os::Descriptor& alarm;  // Ringing it brings a call of answer_questions().
  };

  KernelResolver(const Services& services, PortFacts facts)
      : services_(services), facts_(std::move(facts)) {}

  /// Picks the device's own interfaces out of all, and returns the state of its link.
  net::LinkState follow(const std::vector<NetworkInterface>& all);
  bool has_lost_interface() const { return interfaces_.empty(); }
  void attach(engine::Device& device) { device_ = &device; }
  const PortFacts& facts() const { return facts_; }
  engine::Device& device() const { return *device_; }

  void answer_questions();
  void on_neighbour(const NeighbourEntry& entry);
  void on_routes_changed();
  /// Keeps the kernel's entries alive for the peers in use. Call it once a second while there are
  /// any peers.
  void review();
  bool has_peers() const { return !peers_.empty(); }

  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                               std::uint32_t scope) override;
  bool has_route(const wire::AddressPair& ends) override;
  // This is in neighbour_search.cpp.
  bool seek_neighbour(const wire::AddressPair& ends) override;
  void set_membership(const wire::IpAddress& group, bool is_member) override;
  // Any core may call these two.
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& ends) override;
  void diagnose(const net::Silence& silence) override;

 private:
  struct Peer {
    Neighbour via{};
    std::optional<net::NextHop> hop{};
    bool is_fresh = false;
  };

  void tell_port_of_interfaces();
  engine::Device* local_device(const wire::AddressPair& ends) const;
  std::optional<Route> route_for(const wire::AddressPair& ends) const;
  Peer resolve(const wire::AddressPair& ends) const;
  void change(const wire::AddressPair& ends, const Peer& peer);

  Services services_;
  PortFacts facts_;
  engine::Device* device_ = nullptr;
  std::map<wire::Vlan, NetworkInterface> interfaces_;
  VlanInterfaces told_to_port_;
  std::map<wire::AddressPair, Peer> peers_;
  std::multimap<wire::IpAddress, os::Descriptor> groups_;
  MpscQueue<wire::AddressPair> questions_;
  engine::ControlPlane::Budget diagnoses_{64};
};

}  // namespace spindrift::netlink
