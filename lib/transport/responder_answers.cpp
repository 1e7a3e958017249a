// This file sends responses and acknowledgements (9.7.5).
#include "transport/responder.hpp"

#include <algorithm>
#include <cassert>

namespace spindrift::transport {

using wire::Operation;

bool Responder::has_said_all() const {
  return !context_.is_reliable() || context_.has_failed() || phase_ == Phase::refused;
}

sched::Demand Responder::demand() const {
  if (has_said_all()) return {};
  // An acknowledgement that overtook a response would tell the requester that it was lost (C9-101).
  if (const Response* response = oldest_pending())
    return {.data = response->stage != Response::Stage::executing};
  return {.acknowledgement = owes_acknowledgement()};
}

void Responder::produce(sched::Allowance& allowance) {
  if (has_said_all()) return;
  while (Response* response = oldest_pending()) {
    if (response->stage == Response::Stage::executing) return;
    do {
      if (!allowance.permits_data() || !send_response(*response, allowance)) return;
    } while (response->is_pending());
  }
  if (owes_acknowledgement() && allowance.permits_acknowledgement()) {
    send_acknowledgement(allowance);
  }
}

bool Responder::send_response(Response& response, sched::Allowance& allowance) {
  const wire::Psn psn = response.psn + (response.cursor >> context_.mtu_log());
  const Scope scope = remote_scope(response.srq);
  const Sge rest{response.sge.address + response.cursor, response.stop - response.cursor,
                 response.sge.key};
  const auto address = scope.translate(rest, IBV_ACCESS_REMOTE_READ);
  if (!address) {
    // A late duplicate may well find the region gone, and gets no NAK for that (C9-115).
    response.give_up();
    if (!response.was_answered()) refuse_late(psn);
    return true;
  }
  CopyJob job{.listener = this, .psn = psn};
  if (!context_.make_room_to_copy()) return false;
  const auto size = sink_.reserve(job, rest.length, true, allowance);
  if (!size) return false;

  const wire::Position position{response.cursor == response.start, *size == rest.length};
  const bool has_result =
      response.request == Operation::fetch_add || response.request == Operation::compare_swap;
  const Operation operation = has_result ? Operation::atomic_acknowledge : Operation::read_response;
  wire::Headers headers{.bth = context_.bth(psn, operation, position),
                        .msn = response.msn,
                        .atomic_result = response.atomic.original};
  wire::RunBuilder::Pieces room;
  CopyList list;
  list.add(address, sink_.stage(job, headers, *size, allowance, room), Copy::Kind::fetch);
  submit(std::move(job), scope.memory, list.copies());

  Counters& counters = context_.services.counters;
  const std::uint32_t packets = context_.packets_for(*size);
  counters.rc_sent += packets;
  context_.traffic.tx_packets += packets;
  if (response.was_answered()) {
    counters.rc_resent += packets;
  } else if (response.cursor < response.sent) {
    counters.rc_resent += std::min(packets, context_.packets_for(response.sent - response.cursor));
  }
  response.cursor += *size;
  response.sent = std::max(response.sent, response.cursor);
  if (position.last) response.stage = Response::Stage::answered;
  return true;
}

void Responder::send_acknowledgement(sched::Allowance& allowance) {
  CopyJob job{.listener = this};
  if (!context_.make_room_to_copy() || !sink_.reserve(job, 0, false, allowance)) return;
  wire::Syndrome syndrome = std::exchange(owed_, {}).value_or(wire::Syndrome{});
  // An ACK has the latest PSN that was executed, and a NAK the one that was not (C9-111).
  job.psn = syndrome.kind() == wire::Syndrome::Kind::ack ? expected_ - 1 : expected_;
  if (has_refusal()) {
    syndrome = wire::Syndrome::nak(refusal_.code);
    job.psn = refusal_.psn;
    phase_ = Phase::refused;
  }
  wire::Headers headers{
      .bth = context_.bth(job.psn, Operation::acknowledge), .syndrome = syndrome, .msn = msn_};
  wire::RunBuilder::Pieces room;
  sink_.stage(job, headers, 0, allowance, room);
  ++context_.traffic.tx_packets;
  submit(std::move(job));
}

bool Responder::owes_only_ack() const {
  return owed_ && owed_->kind() == wire::Syndrome::Kind::ack && !has_refusal() && !has_said_all() &&
         oldest_pending() == nullptr;
}

std::optional<Responder::LastAck> Responder::last_ack() const {
  assert(jobs_ == 0);
  if (!context_.is_reliable() || !context_.has_heard_from_peer) return {};
  return LastAck{(has_refusal() ? refusal_.psn : expected_) - 1, msn_,
                 owed_ && owed_->kind() != wire::Syndrome::Kind::nak && !has_refusal()};
}

void Responder::queue_bare_ack() {
  assert(owes_only_ack());
  owed_.reset();
  ++context_.traffic.tx_packets;
  submit({this, CopyJob::Kind::send_bare_ack, expected_ - 1});
}

}  // namespace spindrift::transport
