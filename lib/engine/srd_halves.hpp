// An SRD queue pair has a requester and a responder of its own, and no lanes. The device's SRD
// endpoint brings them their packets, and they send through a channel for each peer.
#pragma once

#include "engine/work_rings.hpp"
#include "srd/queue_pair.hpp"

namespace spindrift::engine {

class SrdHalves : NonMovable {
 public:
  SrdHalves(srd::Endpoint& endpoint, transport::Context& context, wire::MessageId first,
            bool wants_grh)
      : context_(context), transport_(context, endpoint, first, wants_grh) {}

  srd::QueuePair& queue_pair() { return transport_; }

  // StandardHalves has these members too.
  static bool is_sprayed() { return true; }
  bool is_flushed() const { return transport_.responder().is_flushed(); }
  ibv_qp_attr attributes() const { return context_.attributes.in_full(); }

  void modify(const ibv_qp_attr& change, int mask) {
    context_.modify(change, mask);
    if (context_.state() != IBV_QPS_RESET) return;
    transport_.reset();
    slots_ = {};
  }

  void on_failure() { transport_.requester().on_failure(); }

  /// SRD's peers and messages have timers of their own, so it gives no deadline.
  Instant progress() {
    transport_.progress();
    return never;
  }

  bool take_send(SendRing& sends, transport::WorkRequest& request) {
    if (!slots_.make_room(context_.services.counters.allocation_failures)) {
      context_.queues.put_off();
      return false;
    }
    if (!slots_.take(sends, request)) return false;
    if (request.status == IBV_WC_SUCCESS && request.destination.address.is_multicast())
      request.status = IBV_WC_LOC_QP_OP_ERR;
    return true;
  }

  static abi::Origin origin_of(const SendRing& sends, const transport::WorkRequest& request) {
    return SrdSendSlots::origin_of(sends, request);
  }

  void retire(SendRing& sends, const transport::WorkRequest& request) {
    slots_.retire(sends, request);
  }

 private:
  transport::Context& context_;
  srd::QueuePair transport_;
  SrdSendSlots slots_;
};

}  // namespace spindrift::engine
