// A standard queue pair, complete by itself: RC, UC, UD, or either half of XRC.
//
// Packets, changes and finished copies go in at any time. Each asks the owner for attention, and
// the owner answers, once for the whole burst, with progress(), and again at deadline().
#pragma once

#include "transport/context.hpp"
#include "transport/requester.hpp"
#include "transport/responder.hpp"

namespace spindrift::transport {

class QueuePair : NonMovable {
 public:
  QueuePair(const Context& context, PacketSink& requests, PacketSink& responses);

  /// For SRD, which shares the states and has halves of its own.
  Context& context() { return context_; }
  const Traffic& traffic() const { return context_.traffic; }
  const Scope& scope() const { return context_.scope; }
  ibv_qp_type type() const { return context_.type; }
  wire::Service service() const { return context_.service; }
  bool is_reliable() const { return context_.is_reliable(); }

  ibv_qp_state state() const { return context_.state(); }
  ibv_qp_attr attributes() const;
  const ibv_global_route& route() const { return context_.attributes.ah_attr.grh; }
  WorkQueues& queues() const { return context_.queues; }
  std::uint32_t mtu() const { return context_.mtu(); }
  unsigned mtu_log() const { return context_.mtu_log(); }
  wire::Qpn peer_number() const { return wire::Qpn{context_.attributes.dest_qp_num}; }
  bool is_receiving() const { return state() >= IBV_QPS_RTR && state() <= IBV_QPS_SQE; }

  /// The change must be valid, and no copy may be pending for a reset.
  void modify(const ibv_qp_attr& change, int mask);
  void fail(Failure why) { context_.fail(why); }

  /// From the connected peer.
  void on_stretch(wire::Stretch& stretch, Instant now);
  void on_datagram(const wire::Segment& segment, wire::ByteView ip_header,
                   const wire::Packet& frame);
  void progress(Instant now);
  Instant deadline() const { return requester_.deadline(); }

  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }

 private:
  void reset();

  Context context_;
  Requester requester_;
  Responder responder_;
};

}  // namespace spindrift::transport
