// An RC, XRC, UC or UD queue pair has a requester and a responder, each with its lane.
#pragma once

#include "engine/lane.hpp"
#include "engine/work_rings.hpp"
#include "transport/queue_pair.hpp"

namespace spindrift::engine {

/// The sender of a stretch, as far as its packets show it.
struct Sender {
  wire::AddressPair ends;
  spray::Channel* channel = nullptr;
  wire::Qpn number{};           // Only a channel's packets name the sending queue pair.
  bool met_congestion = false;  // A plain packet has arrived with an ECN mark.
};

class StandardHalves : NonMovable {
 public:
  StandardHalves(DeviceSlice& device, transport::Context& context, std::uint16_t datagram_port)
      : route_{device, transport_, context.scope.user.qp, datagram_port},
        requests_(route_),
        responses_(route_),
        transport_(context, requests_, responses_) {}
  ~StandardHalves() { disconnect(); }

  // SrdHalves has these members too.
  bool is_sprayed() const { return requests_.is_sprayed(); }
  bool is_flushed() const { return transport_.responder().is_flushed(); }
  ibv_qp_attr attributes() const { return transport_.attributes(); }
  /// Throws, having changed nothing, if the change names addresses that the device lacks.
  void modify(const ibv_qp_attr& change, int mask);
  /// Responses and the NAK that explains the failure report what did happen, so they still go.
  void on_failure() { requests_.withdraw(); }
  /// Returns when it must be called again at the latest.
  Instant progress();
  bool take_send(SendRing& sends, transport::WorkRequest& request) {
    if (!sends.take(request)) return false;
    if (transport_.type() == IBV_QPT_UD) refuse_multicast_under_key(request);
    return true;
  }
  static abi::Origin origin_of(const SendRing& sends, const transport::WorkRequest& /*request*/) {
    return sends.oldest();
  }
  static void retire(SendRing& sends, const transport::WorkRequest& /*request*/) {
    sends.release();
  }

  /// Both addresses are zero until the queue pair is connected.
  const wire::AddressPair& ends() const { return route_.ends; }
  std::uint16_t peer_frame_limit() const { return requests_.peer_frame_limit(); }
  /// These three return false if the queue pair is not listening for such a packet.
  bool receive(const Sender& sender, wire::Stretch& stretch);
  bool receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                        const wire::Packet& buffer);
  bool receive_congestion_notice(const wire::AddressPair& ends);
  /// Call it once for each connection, when the responder has finished its last store.
  void enter_time_wait();
  void flush_receives_in_hand() { transport_.responder().flush_receives_in_hand(); }

 private:
  Device& device() const { return route_.device.device(); }
  void refuse_multicast_under_key(transport::WorkRequest& request) const;
  void connect(const ibv_global_route& to, wire::Qpn peer);
  void disconnect();

  LaneContext route_;
  RequestLane requests_;
  ResponseLane responses_;
  transport::QueuePair transport_;
};

/// A packet in the wrong state, of another service or from another host is dropped silently, as
/// InfiniBand's header validation requires (9.6). It is inline to spare each stretch a call.
inline bool StandardHalves::receive(const Sender& sender, wire::Stretch& stretch) {
  const bool is_request = !stretch.info.is_response();
  if (!transport_.context().is_receiving() || sender.ends != route_.ends ||
      wire::service_of(stretch.bth.opcode) != transport_.service() ||
      (is_request && transport_.type() == IBV_QPT_XRC_SEND)) {
    return false;
  }
  if (sender.channel != nullptr) {
    if (sender.number != transport_.peer_number()) return false;
    if (is_request) responses_.on_request_through(*sender.channel);
  }
  if (PlainFlow* flow = sender.met_congestion ? route_.need_plain() : nullptr)
    flow->on_marked_packet();
  transport_.on_stretch(stretch, route_.device.now());
  return true;
}

}  // namespace spindrift::engine
