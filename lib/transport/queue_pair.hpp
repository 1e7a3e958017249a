// The two halves of a standard queue pair, which is RC, UC, UD, or either end of XRC.
//
// Packets, changes and finished copies may go in at any time. Each asks the work queues for
// attention. The caller answers once for the whole burst, with Requester::admit_next() and
// progress(), and does so again at deadline().
//
// Numbers such as 9.7.4.1 and C9-105 in this library are sections and compliance statements of the
// InfiniBand Architecture Specification, volume 1.
#pragma once

#include "transport/context.hpp"
#include "transport/requester.hpp"
#include "transport/responder.hpp"

namespace spindrift::transport {

class QueuePair : NonMovable {
 public:
  /// The context must outlive the queue pair, and no copy may be pending when either ends.
  QueuePair(Context& context, PacketSink& requests, PacketSink& responses)
      : requester_(context, requests), responder_(context, responses) {}

  Context& context() const { return requester_.context(); }
  ibv_qp_type type() const { return context().type; }
  wire::Service service() const { return context().service; }
  bool is_reliable() const { return context().is_reliable(); }

  ibv_qp_state state() const { return context().state(); }
  ibv_qp_attr attributes() const;
  const ibv_global_route& route() const { return context().attributes.ah_attr.grh; }
  WorkQueues& queues() const { return context().queues; }
  std::uint32_t mtu() const { return context().mtu(); }
  unsigned mtu_log() const { return context().mtu_log(); }
  wire::Qpn peer_number() const { return wire::Qpn{context().attributes.dest_qp_num}; }

  /// The change must be valid, and no copy may be pending for a reset.
  void modify(const ibv_qp_attr& change, int mask);

  /// The caller has checked that the stretch is from the connected peer (9.6).
  void on_stretch(wire::Stretch& stretch, Instant now);
  void on_datagram(const wire::Segment& segment, wire::ByteView ip_header,
                   const wire::Packet& frame);
  void progress(Instant now);
  Instant deadline() const { return requester_.deadline(); }

  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }
  const Responder& responder() const { return responder_; }

 private:
  Requester requester_;
  Responder responder_;
};

}  // namespace spindrift::transport
