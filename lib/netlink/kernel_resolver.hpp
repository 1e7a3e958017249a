// Finds a device's routes and next hops in the kernel, for one interface and those above it.
// Except where it says otherwise, all of this runs on the control thread.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "base/mpsc_queue.hpp"
#include "engine/engine.hpp"
#include "netlink/attachment.hpp"
#include "netlink/diagnoser.hpp"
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
  /// The port follows whichever interface has this name, and may borrow others' addresses. It is
  /// empty for a port that has made its own interface.
  std::string name{};
  /// This is called when the attachment changes. It returns what keeps the port from serving that.
  std::function<std::optional<net::Trouble>(const Attachment&, engine::ControlPlane&)> on_change{};
};

/// Returns the state of the port's link. What a missing interface cannot say stays as it was.
net::LinkState link_state_of(const PortFacts& facts, const Topology& host,
                             const Attachment& attachment, net::LinkState link = {});

class KernelResolver final : public net::RouteResolver {
 public:
  struct Services {
    engine::Engine& engine;
    Netlink& netlink;
    Diagnoser& diagnoser;
    const os::Descriptor& alarm;  // Ringing it brings a call of answer_questions().
  };

  /// A tenant's resolver has a parent, which must follow first.
  KernelResolver(const Services& services, PortFacts facts, KernelResolver* parent)
      : services_(services), facts_(std::move(facts)), parent_(parent) {}

  /// Picks the device's own interfaces out of all, and returns the state of its link.
  net::LinkState follow(const Topology& host);
  /// The interface has been deleted or has left the namespace, though it may be back by now.
  void on_departure(std::uint32_t interface);
  const Attachment& attachment() const { return parent_ != nullptr ? parent_->own_ : own_; }
  /// Returns whether follow() should be called again soon, since nothing announces the end of a
  /// trouble such as a taken UDP port.
  bool awaits_others() const { return is_refused_claim_ || (trouble_ && facts_.kernel_routes); }
  /// This is the last call in the child of a fork.
  void forsake() noexcept { claims_.clear(); }
  void attach(engine::Device& device) { device_ = &device; }
  /// Call it once the device has left the engine.
  void withdraw_posts() { services_.engine.control().withdraw(diagnoses_); }
  const PortFacts& facts() const { return facts_; }
  /// Takes the `rate` and `has_address` of these, which count from the next follow().
  void revise(const PortFacts& facts) {
    facts_.rate = facts.rate;
    facts_.has_address = facts.has_address;
  }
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
  std::vector<net::Diagnosis> recent_diagnoses() const override;
  // Any core may call these two.
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& ends) override;
  void diagnose(const net::Silence& silence) override;

 private:
  struct Peer {
    Neighbour via{};
    std::optional<net::NextHop> hop{};
    bool is_fresh = false;
  };

  Attachment find_attachment(const Topology& host);
  void tell_port(Attachment attachment);
  void count_member(const wire::IpAddress& group, bool is_member);
  void join(const wire::IpAddress& group);
  std::optional<wire::LocalAddress> choose_source(const wire::IpAddress& peer, std::uint32_t scope);
  void note_interest(const wire::AddressPair& ends);
  bool is_another_devices(const Route& route) const;
  std::optional<Way> way_for(const wire::AddressPair& ends) const;
  /// Returns whether the kernel's tables show one.
  bool report_obstacle(const wire::AddressPair& ends) const;
  void explain(const net::Silence& silence);
  engine::Device* local_device(const wire::AddressPair& ends) const;
  std::optional<Route> route_for(const wire::AddressPair& ends) const;
  Peer resolve(const wire::AddressPair& ends) const;
  void change(const wire::AddressPair& ends, const Peer& peer);

  Services services_;
  PortFacts facts_;
  engine::Device* device_ = nullptr;
  KernelResolver* parent_;
  // A tenant has no use for these six.
  Attachment own_{.interface = facts_.interface};
  std::uint32_t departures_ = 0;
  std::map<std::uint32_t, os::Descriptor> claims_;  // Whoever made the port has claimed the first.
  bool is_refused_claim_ = false;
  std::optional<net::Trouble> trouble_;
  std::map<wire::IpAddress, std::size_t> devices_in_group_;
  std::map<wire::AddressPair, Peer> peers_;
  /// Applications have lately asked for these, and may give up before they send a packet.
  std::map<wire::AddressPair, std::chrono::steady_clock::time_point> asked_for_;
  std::map<wire::IpAddress, std::vector<os::Descriptor>> groups_;
  MpscQueue<wire::AddressPair> questions_;
  engine::ControlPlane::Budget diagnoses_{64};
};

}  // namespace spindrift::netlink
