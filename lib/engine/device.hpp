// One verbs device: an address on a port. It checks and sorts the frames that arrive, and shares
// the port among those who want to send.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "congestion/turns.hpp"
#include "engine/core.hpp"
#include "engine/groups.hpp"
#include "engine/port.hpp"
#include "engine/xrc_domain.hpp"
#include "spray/endpoint.hpp"
#include "transport/counters.hpp"
#include "transport/work_request.hpp"

namespace spindrift::engine {

struct DeviceConfig {
  std::string name;
  wire::IpAddress address;
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint16_t frame_limit = 4200;  // the link's MTU
  bool spray = true;
  congestion::Link link{};
  congestion::Factory create_controller = congestion::algorithms().front().create;

  /// Whether there is a route to an address. Without it, there is one to all.
  std::function<bool(const wire::IpAddress&)> has_route{};

  /// The modified EUI-64 of its MAC address.
  std::uint64_t guid() const;
};

struct PortCounters {
  std::uint64_t tx_packets = 0;
  std::uint64_t tx_bytes = 0;
  std::uint64_t tx_dropped = 0;
  std::uint64_t rx_packets = 0;
  std::uint64_t rx_bytes = 0;
  std::uint64_t rx_malformed = 0;
  std::uint64_t rx_icrc_errors = 0;
  std::uint64_t rx_unwanted = 0;  // sound, but for no address, queue pair or service of ours

  void for_each(auto&& visit) const {
    visit("tx_packets", tx_packets);
    visit("tx_bytes", tx_bytes);
    visit("tx_dropped", tx_dropped);
    visit("rx_packets", rx_packets);
    visit("rx_bytes", rx_bytes);
    visit("rx_malformed", rx_malformed);
    visit("rx_icrc_errors", rx_icrc_errors);
    visit("rx_unwanted", rx_unwanted);
  }
};

class Device final : public spray::Host, public cm::Adapter {
 public:
  Device(Core& core, DeviceConfig config, Port& port);

  const DeviceConfig& config() const { return config_; }
  const PortCounters& port_counters() const { return counters_; }
  transport::Counters& transport_counters() { return transport_counters_; }
  const transport::Counters& transport_counters() const { return transport_counters_; }
  const spray::Endpoint& endpoint() const { return endpoint_; }

  // The steps of a burst. Each returns whether it did anything.
  bool receive();
  bool pull();
  bool end_burst();
  /// Whether sending waits for the port or for buffers, which give no notice when they come free.
  bool is_held_up() const;

  // For queue pairs.
  wire::Qpn add(QueuePair& queue_pair);
  void remove(wire::Qpn number) { queue_pairs_.erase(number); }
  QueuePair* find(wire::Qpn number) const;
  Groups& groups() { return groups_; }
  const Groups& groups() const { return groups_; }
  XrcDomains& xrc_domains() { return xrc_domains_; }
  /// None if the device does not spray.
  spray::Channel* channel_to(const wire::IpAddress& peer, std::uint8_t traffic_class);
  void void_for(const wire::IpAddress& peer, wire::Qpn number) { endpoint_.void_for(peer, number); }
  Instant now() const { return core_.now; }
  void offer(congestion::Source& source) { turns_.offer(source); }
  wire::Packet allocate() { return core_.spray.pool.allocate(); }
  bool has_transmitted_after(Instant when) const { return last_transmission_ > when; }

  wire::Envelope route_to(const wire::IpAddress& peer, std::uint8_t traffic_class) override;
  void transmit(wire::Packet frame) override;
  /// `packet` runs from the BTH through the pad.
  void transmit_to(const transport::Destination& destination, std::uint16_t source_port,
                   wire::Packet packet);

  const wire::IpAddress& address() const override { return config_.address; }
  std::uint64_t guid() const override { return config_.guid(); }
  ibv_mtu mtu() const override { return config_.mtu; }
  bool can_reach(const wire::IpAddress& peer) const override;
  void send(const wire::IpAddress& peer, std::uint8_t traffic_class,
            const wire::CmMessage& message) override;

 private:
  void on_frame(const wire::Packet& buffer);
  bool is_for_us(const wire::Envelope& envelope) const;
  bool on_management(const wire::Frame& frame, const wire::Segment& segment);
  bool on_multicast(const wire::Frame& frame, const wire::Segment& segment,
                    const wire::Packet& buffer);
  void on_plain(const wire::Frame& frame, const wire::Bth& bth, const wire::Packet& buffer);
  void deliver(spray::Channel& channel, const wire::Segment& segment, wire::Qpn source,
               const wire::Packet& frame) override;
  bool flush();

  Core& core_;
  DeviceConfig config_;
  wire::MacAddress mac_;
  Port& port_;
  PortCounters counters_;
  transport::Counters transport_counters_;
  congestion::Turns turns_;
  spray::Endpoint endpoint_;
  std::unordered_map<wire::Qpn, QueuePair*> queue_pairs_;
  Groups groups_;
  XrcDomains xrc_domains_;
  std::vector<wire::Packet> incoming_;
  std::vector<wire::Packet> looped_back_;  // our own multicast, which no switch returns
  std::vector<wire::Packet> outgoing_;
  Instant last_transmission_{};
  bool port_is_full_ = false;
};

}  // namespace spindrift::engine
