// This half of an SRD queue pair executes requests. Each packet says all that is needed to place
// it, so nothing is remembered from one to the next, and none can fail the queue pair.
#pragma once

#include "srd/ack_flow.hpp"

namespace spindrift::srd {

class Responder final : transport::CopyListener {
 public:
  Responder(transport::Context& context, bool wants_grh)
      : context_(context), wants_grh_(wants_grh) {}
  ~Responder() override { reset(); }

  bool is_receiving() const {
    return context_.state() == IBV_QPS_RTR || context_.state() == IBV_QPS_RTS;
  }
  // These two are transport::Context's.
  bool make_room_to_copy() const { return context_.make_room_to_copy(); }
  bool make_room_to_take() const { return context_.make_room_to_take(); }
  /// The request lies in `frame`. Its pending ACK is answered when the bytes have been stored.
  void on_request(const wire::SrdPacket& request, const wire::Packet& frame, PendingAck& pending);

  // These two serve READs.
  transport::MaybeAddress locate(const transport::Sge& block) const {
    return context_.scope.translate(block, IBV_ACCESS_REMOTE_READ);
  }
  void fetch(PendingAck& block, transport::MaybeAddress address, wire::Packet packet);

  /// Completes the receives that can be completed.
  void progress();
  bool is_flushed() const { return context_.has_failed() && receives_.empty(); }
  void reset() { context_.services.requests.release_all(receives_); }

 private:
  void on_copied(transport::CopyJob& job, transport::CopyOutcome outcome) override;
  bool has_independent_jobs() const override { return true; }

  /// These give a refusal, or nothing once they have taken the pending ACK over.
  using Refusal = std::optional<wire::SrdStatus>;
  Refusal execute(const wire::SrdPacket& request, const wire::Packet& frame, PendingAck& pending);
  Refusal on_send(const wire::SrdPacket& request, const wire::Packet& frame, PendingAck& pending);

  WorkRequest* take_receive(const wire::SrdPacket& request);
  wire::SrdStatus not_ready() const {
    return wire::SrdAnswer::not_ready(context_.attributes.min_rnr_timer);
  }
  void submit(transport::CopyJob&& job, PendingAck& pending, transport::Memory* memory,
              std::span<const transport::Copy> copies);

  transport::Context& context_;
  bool wants_grh_;
  IntrusiveList<WorkRequest> receives_;
  IntrusiveList<PendingAck> copying_;  // It has one for each job, in their order.
};

}  // namespace spindrift::srd
