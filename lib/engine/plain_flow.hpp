// A plain flow is what a connected queue pair needs in order to speak standard RoCEv2 as an adapter
// does: one path, a rate that CNPs steer, and CNPs for its peer. Requests and READ responses share
// the rate.
#pragma once

#include <memory>
#include <optional>

#include "congestion/pacer.hpp"
#include "engine/device_slice.hpp"
#include "transport/requester.hpp"

namespace spindrift::engine {

class PlainFlow : NonMovable {
 public:
  PlainFlow(DeviceSlice& device, const wire::AddressPair& ends, const ibv_global_route& route,
            wire::Qpn peer);

  void transmit(wire::Packet packet);
  /// Returns how many bytes may start now.
  Bytes credit() const { return pacer_.credit(); }
  void spend(Bytes size) { pacer_.spend(size); }
  std::uint32_t window_in_packets() const;
  /// Feeds the controller with what the requester has learnt since the last call.
  void follow(const transport::Requester& requester);
  void refill() { pacer_.refill(device_.now()); }
  Instant deadline() const { return pacer_.deadline(); }

  void on_marked_packet();
  void on_congestion_notice() { controller_->on_congestion_notice(device_.now()); }

 private:
  /// One packet at a time is timed, and none that may have been sent twice.
  struct Timing {
    transport::PacketNumber packet;
    Instant sent_at;
  };

  DeviceSlice& device_;
  wire::AddressPair ends_;
  wire::Qpn peer_;
  std::uint16_t source_port_;
  net::Encapsulation route_;
  std::unique_ptr<congestion::Controller> controller_;
  congestion::Pacer pacer_;
  Bytes packet_charge_;
  Instant next_notice_{};

  transport::PacketNumber acknowledged_;
  transport::PacketNumber sent_;
  std::optional<Timing> timing_;
  std::optional<Duration> round_trip_;
  std::optional<std::uint8_t> go_backs_;
};

}  // namespace spindrift::engine
