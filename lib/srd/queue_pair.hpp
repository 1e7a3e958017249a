// An SRD queue pair is reliable, without connections and without order. See doc/srd.md.
//
// It has the states and attributes of a standard one. Its packets go through the channels that RC
// uses, for delivery on arrival.
#pragma once

#include "srd/requester.hpp"
#include "srd/responder.hpp"

namespace spindrift::srd {

class QueuePair : NonMovable {
 public:
  QueuePair(transport::Context& context, Endpoint& endpoint, wire::MessageId first, bool wants_grh)
      : requester_(context, endpoint, first), responder_(context, wants_grh) {}

  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }
  const Responder& responder() const { return responder_; }

  void progress() {
    responder_.progress();
    requester_.progress();
  }
  void reset() {
    responder_.reset();
    requester_.reset();
  }

 private:
  Requester requester_;
  Responder responder_;
};

}  // namespace spindrift::srd
