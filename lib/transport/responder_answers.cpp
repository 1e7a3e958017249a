// Sending responses and acknowledgements.
#include "transport/responder.hpp"

#include <algorithm>

namespace spindrift::transport {

using wire::Operation;

bool Responder::has_said_all() const {
  return !context_.is_reliable() || context_.has_failed() || (refusal_ && refusal_->queued);
}

congestion::Demand Responder::demand() {
  if (has_said_all()) return {};
  // An acknowledgement that overtook a response would tell the requester that it was lost.
  if (const Response* response = oldest_pending()) return {.data = response->ready};
  return {.acknowledgement = owes_acknowledgement()};
}

void Responder::produce(congestion::Allowance& allowance) {
  if (has_said_all()) return;
  while (Response* response = oldest_pending()) {
    if (!response->ready) return;
    do {
      if (!allowance.permits_data() || !send_response(*response, allowance)) return;
    } while (response->pending);
  }
  if (owes_acknowledgement() && allowance.permits_acknowledgement()) {
    send_acknowledgement(allowance);
  }
}

bool Responder::send_response(Response& response, congestion::Allowance& allowance) {
  const std::uint32_t size = std::min(response.stop - response.cursor, context_.mtu());
  const wire::Psn psn = response.psn + response.cursor / context_.mtu();
  const Scope scope = remote_scope(response.srq);
  const Range piece{response.range.address + response.cursor, size, response.range.key};
  const auto address = scope.translate(piece, IBV_ACCESS_REMOTE_READ);
  if (!address) {
    // A late duplicate may well find the region gone, and is no reason to fail the queue pair.
    response.pending = false;
    if (!response.answered) stop(wire::NakCode::remote_access, psn);
    return true;
  }
  wire::Packet packet = outlet_.allocate();
  if (!packet) return false;

  const wire::Position position{response.cursor == response.start,
                                response.cursor + size == response.stop};
  const bool has_result =
      response.request == Operation::fetch_add || response.request == Operation::compare_swap;
  const Operation operation = has_result ? Operation::atomic_acknowledge : Operation::read_response;
  const Copy fetch = Copy::fetch(*address, packet, size);
  wire::wrap_payload(packet, {.bth = context_.bth(psn, operation, position),
                              .msn = response.msn,
                              .atomic_result = response.atomic.original});
  const Bytes charge = congestion::charge_for(size);
  allowance.spend(charge);
  submit({this, std::move(packet), nullptr, psn, charge}, scope.memory,
         {&fetch, size > 0 ? 1U : 0U});

  ++context_.services.counters.rc_sent;
  if (response.cursor < response.sent || response.answered) ++context_.services.counters.rc_resent;
  response.cursor += size;
  response.sent = std::max(response.sent, response.cursor);
  if (position.last) {
    response.pending = false;
    response.answered = true;
  }
  return true;
}

void Responder::send_acknowledgement(congestion::Allowance& allowance) {
  wire::Packet packet = outlet_.allocate();
  if (!packet) return;
  wire::Syndrome syndrome = std::exchange(owed_, {}).value_or(wire::Syndrome{});
  wire::Psn psn = syndrome.kind() == wire::Syndrome::Kind::ack ? expected_ - 1 : expected_;
  if (refusal_) {
    syndrome = wire::Syndrome::nak(refusal_->code);
    psn = refusal_->psn;
    refusal_->queued = true;
  }
  wire::wrap_payload(
      packet,
      {.bth = context_.bth(psn, Operation::acknowledge), .syndrome = syndrome, .msn = msn_});
  allowance.spend(0);
  submit({this, std::move(packet), nullptr, psn, 0});
}

}  // namespace spindrift::transport
