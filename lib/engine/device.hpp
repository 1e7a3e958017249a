// One verbs device: addresses on a port. Its traffic is handled by a slice on each of its cores,
// which only read what is here.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cm/manager.hpp"
#include "engine/device_slice.hpp"
#include "engine/events.hpp"
#include "engine/gid_table.hpp"
#include "engine/groups.hpp"
#include "engine/shared_port.hpp"
#include "engine/tenancy.hpp"
#include "engine/xrcd.hpp"

namespace spindrift::engine {

/// The right to use a device that other engines know too.
class Claim : public Interface {
 public:
  virtual cm::Tenure tenure() const = 0;
  /// Returns whether it is now ours.
  virtual bool take() = 0;
};

/// Large enough to spread the cost of a call that copies.
inline constexpr sched::Allowance burst_for_system_calls{64 * sched::charge_for(4096), 128};
/// Small enough to stay in the cache, and for the peer to work on one while the next is made.
inline constexpr sched::Allowance burst_for_direct_copies{32 * sched::charge_for(4096), 32};

struct DeviceConfig {
  std::string name;
  net::LinkState link_state{};
  // These four are only for the operator.
  std::string driver = "emulated";
  bool has_hugepages = false;
  std::uint16_t udp_port = wire::roce_port;  // that the port puts on the wire
  bool sees_ipv4_identification = true;
  bool spray = true;
  congestion::Algorithm channel_controller = congestion::default_for_channels();
  congestion::Algorithm plain_controller = congestion::default_for_plain_peers();
  Duration min_round_trip = congestion::LineProfile{}.min_round_trip;
  Duration lateness = congestion::LineProfile{}.lateness;
  double weight = 1;
  spray::PathSettings paths{};
  std::uint8_t dscp = 0;  // for applications that give none
  std::uint8_t cnp_dscp = 48;
  Duration cnp_interval = 50us;
  sched::Allowance send_burst = burst_for_system_calls;
  /// Then RC's ACK may wait for a reply to ride on. An engine that dies with its application must
  /// have sent the ACK before the application sees the message.
  bool outlives_applications = false;
  std::optional<Tenancy> tenancy{};
  Claim* claim = nullptr;  // none for a device that is always this engine's
  /// Tells the operator something. It is rare, and may come from any core.
  std::function<void(const std::string&)> notify = [](const std::string& /*unheard*/) {};
};

class Device final : public cm::Adapter {
 public:
  Device(DeviceConfig config, net::RouteResolver& resolver, cm::Manager& manager,
         const Core::All& cores, std::span<net::PortQueue* const> ports);

  const DeviceConfig& config() const { return config_; }
  bool is_tenant() const { return config_.tenancy.has_value(); }
  /// Of a tenant: the device whose port it is on.
  const Device& parent() const { return *parent_; }
  /// Whether the peer is `other`, and frames may go to it without leaving the engine.
  bool has_short_cut_to(const Device& other, const wire::AddressPair& ends) const;
  Quotas& quotas() { return quotas_; }
  const Quotas& quotas() const { return quotas_; }
  net::LinkCounters& link_counters() { return link_counters_; }
  const net::LinkCounters& link_counters() const { return link_counters_; }
  const net::LinkState& link_state() const { return config_.link_state; }
  const GidTable& gids() const { return gids_; }
  congestion::LineProfile link() const;
  spray::Settings channel_settings(const net::PortQueue& port) const;
  net::RouteResolver& resolver() const { return resolver_; }
  cm::Manager& manager() const { return manager_; }
  std::span<const std::unique_ptr<DeviceSlice>> slices() const { return slices_; }

  /// Lets a device that was made with this one's ports share them.
  void take_in(Device& tenant);
  /// Takes the link's new state, and returns the events that tell of it.
  [[gnu::cold]] std::vector<ibv_event_type> update(net::LinkState link_state);
  void raise(ibv_event_type event);
  /// From any core.
  [[gnu::cold]] void on_missing_telemetry();
  void add_listener(EventSource& events) { listeners_.push_back(events); }
  /// As NextHops', for all cores.
  void learn(const wire::AddressPair& ends, const std::optional<net::NextHop>& hop);
  net::NextHops::Census review_next_hops();

  // For sessions.
  DeviceSlice& least_loaded() const;
  const Groups& groups() const { return groups_; }
  void set_membership(const wire::IpAddress& group, QueuePair& member, bool is_member);
  void join(const wire::IpAddress& group, QueuePair& member);
  void leave(const wire::IpAddress& group, QueuePair& member);
  Xrcds& xrcds() { return xrcds_; }
  /// The address at an index, if there is one and it can talk to the peer.
  std::optional<wire::AddressPair> ends_for(std::size_t gid_index,
                                            const wire::IpAddress& peer) const;
  /// What goes on the wire for an application's choice, without the ECN bits.
  std::uint8_t traffic_class_for(std::uint8_t asked) const;

  cm::Tenure tenure() const override {
    return config_.claim != nullptr ? config_.claim->tenure() : cm::Tenure::ours;
  }
  bool claim() override { return config_.claim == nullptr || config_.claim->take(); }
  std::span<const wire::LocalAddress> addresses() const override { return gids_.addresses(); }
  std::uint8_t gid_index(const wire::LocalAddress& address) const override;
  std::uint64_t guid() const override { return guid_; }
  ibv_mtu mtu() const override { return link_state().mtu; }
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                               std::uint32_t scope) const override;
  bool has_route(const wire::AddressPair& ends) const override;
  void send(const wire::AddressPair& ends, std::uint8_t traffic_class,
            const wire::CmMessage& message) override;
  void send_after_last_ack(wire::Qpn qp, const wire::AddressPair& ends, std::uint8_t traffic_class,
                           const wire::CmMessage& message) override;

 private:
  /// Each try of a message takes another path, in case the last was dead.
  std::uint16_t draw_management_port() const;
  void send_from(std::uint16_t port, const wire::AddressPair& ends, std::uint8_t traffic_class,
                 const wire::CmMessage& message);

  DeviceConfig config_;
  net::RouteResolver& resolver_;
  cm::Manager& manager_;
  std::uint64_t guid_;
  const Device* parent_ = nullptr;
  std::optional<SharedPort> shared_port_;
  Quotas quotas_ = config_.tenancy ? Quotas{*config_.tenancy} : Quotas{};
  net::LinkCounters link_counters_;
  GidTable gids_;
  Groups groups_{quotas_.sockets};
  Xrcds xrcds_{quotas_.sockets};
  IntrusiveList<EventSource> listeners_;
  std::vector<std::unique_ptr<DeviceSlice>> slices_;
  std::atomic<bool> has_missed_telemetry_ = false;
};

}  // namespace spindrift::engine
