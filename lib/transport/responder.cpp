#include "transport/responder.hpp"

#include <algorithm>
#include <array>

namespace spindrift::transport {

using wire::NakCode;
using wire::Operation;

Responder::~Responder() { context_.services.requests.release_all(receives_); }

// ---- Requests

void Responder::on_request(const wire::Segment& request, const wire::Packet& frame) {
  const std::uint32_t ahead = request.bth.psn.steps_from(expected_);
  if (refusal_) return;
  if (ahead >= wire::Psn::half) {
    on_duplicate(request);
  } else if (ahead > 0) {
    ++context_.services.counters.out_of_sequence;
    if (!std::exchange(gap_reported_, true)) owed_ = wire::Syndrome::nak(NakCode::sequence);
  } else if (!is_in_place(request)) {
    refuse(NakCode::invalid_request, expected_);
  } else {
    switch (request.info().operation) {
      case Operation::send: on_send(request, frame); break;
      case Operation::write: on_write(request, frame); break;
      case Operation::read: on_read(request); break;
      default: on_atomic(request); break;
    }
  }
}

/// Whether the opcode may follow the last one, and the payload suits its place in the message.
bool Responder::is_in_place(const wire::Segment& request) const {
  const wire::OpcodeInfo& info = request.info();
  const auto [first, last] = info.position;
  const std::size_t size = request.payload.size();
  return !info.has_invalidate && in_progress_ == (first ? Operation::unknown : info.operation) &&
         (last ? size <= context_.mtu() && (first || size > 0) : size == context_.mtu());
}

bool Responder::permits(unsigned access) {
  if ((context_.attributes.qp_access_flags & access) != 0) return true;
  refuse(NakCode::invalid_request, expected_);
  return false;
}

std::optional<std::uint64_t> Responder::translate(const Range& range, unsigned access) const {
  if (range.length == 0) return 0;  // touches nothing, so it needs no key
  return context_.services.memory.translate(context_.domain, range, access);
}

WorkRequest* Responder::take_receive() {
  WorkRequest* receive = context_.take(&Owner::take_receive);
  if (receive != nullptr) {
    receives_.push_back(*receive);
  } else {
    ++context_.services.counters.out_of_buffer;
    owed_ = wire::Syndrome::rnr(context_.attributes.min_rnr_timer);
    gap_reported_ = true;
  }
  return receive;
}

void Responder::on_send(const wire::Segment& request, const wire::Packet& frame) {
  const wire::OpcodeInfo& info = request.info();
  const Memory& memory = context_.services.memory;
  if (info.position.first) {
    receiving_ = take_receive();
    if (receiving_ == nullptr) return;
    if (receiving_->status == IBV_WC_SUCCESS &&
        !is_accessible(memory, context_.domain, *receiving_, IBV_ACCESS_LOCAL_WRITE)) {
      receiving_->status = IBV_WC_LOC_PROT_ERR;
    }
  }
  WorkRequest& receive = *receiving_;
  const std::uint64_t room = std::min<std::uint64_t>(receive.length, limits::message_size);
  CopyList list;
  if (receive.status != IBV_WC_SUCCESS) {
    refuse_receive(receive, receive.status, expected_);
  } else if (request.payload.size() > room - receive.received) {
    refuse_receive(receive, IBV_WC_LOC_LEN_ERR, expected_);
  } else if (!list.plan(memory, context_.domain, receive, receive.received,
                        Copy::store(0, request.payload))) {
    refuse_receive(receive, IBV_WC_LOC_PROT_ERR, expected_);
  } else {
    submit({this, frame, &receive, expected_}, list.copies());
    receive.received += static_cast<std::uint32_t>(request.payload.size());
    if (info.position.last) {
      receive.has_immediate = info.has_immediate;
      receive.immediate = request.immediate;
      receive.solicited = request.bth.solicited;
      receiving_ = nullptr;
      ++context_.services.counters.rx_send_requests;
    }
    accept(request, 1);
  }
}

void Responder::on_write(const wire::Segment& request, const wire::Packet& frame) {
  const wire::OpcodeInfo& info = request.info();
  const auto size = static_cast<std::uint32_t>(request.payload.size());
  if (info.position.first) {
    if (!permits(IBV_ACCESS_REMOTE_WRITE)) return;
    write_left_ = {request.address, request.length, request.rkey};
    write_length_ = request.length;
  }
  if (write_length_ > limits::message_size ||
      (info.position.last ? size != write_left_.length : size >= write_left_.length)) {
    refuse(NakCode::invalid_request, expected_);
    return;
  }
  // All that is left is checked each time, so a WRITE that would overrun stores nothing.
  const auto address = translate(write_left_, IBV_ACCESS_REMOTE_WRITE);
  if (!address) {
    refuse(NakCode::remote_access, expected_);
    return;
  }
  WorkRequest* receive = nullptr;
  if (info.has_immediate) {
    receive = take_receive();
    if (receive == nullptr) return;
    receive->operation = Operation::write;
    receive->received = write_length_;
    receive->has_immediate = true;
    receive->immediate = request.immediate;
    receive->solicited = request.bth.solicited;
  }

  // Applications watch a WRITE's last byte, and no bulk copy promises an order of its own.
  const std::uint32_t body = info.position.last && size > 0 ? size - 1 : size;
  std::array<Copy, 2> copies{};
  std::size_t count = 0;
  if (body > 0) copies[count++] = Copy::store(*address, request.payload.first(body));
  if (body < size) {
    copies[count++] = Copy::store(*address + body, request.payload.last(1), Copy::Kind::store_last);
  }
  submit({this, frame, receive, expected_}, std::span{copies}.first(count));
  write_left_.address += size;
  write_left_.length -= size;
  if (info.position.last) ++context_.services.counters.rx_write_requests;
  accept(request, 1);
}

void Responder::on_read(const wire::Segment& request) {
  const Range range{request.address, request.length, request.rkey};
  if (!permits(IBV_ACCESS_REMOTE_READ)) return;
  if (range.length > limits::message_size) {
    refuse(NakCode::invalid_request, expected_);
  } else if (!translate(range, IBV_ACCESS_REMOTE_READ)) {
    refuse(NakCode::remote_access, expected_);
  } else if (const Response* response = remember({.packets = context_.packets_for(range.length),
                                                  .range = range,
                                                  .stop = range.length})) {
    ++context_.services.counters.rx_read_requests;
    accept(request, response->packets);
  }
}

void Responder::on_atomic(const wire::Segment& request) {
  const Range range{request.address, sizeof(std::uint64_t), request.rkey};
  if (!permits(IBV_ACCESS_REMOTE_ATOMIC)) return;
  const auto address = translate(range, IBV_ACCESS_REMOTE_ATOMIC);
  if (range.address % range.length != 0) {
    refuse(NakCode::invalid_request, expected_);
  } else if (!address) {
    refuse(NakCode::remote_access, expected_);
  } else if (Response* response = remember({.packets = 1,
                                            .is_atomic = true,
                                            .atomic = {request.swap_or_add, request.compare},
                                            .ready = false})) {
    const bool adds = request.info().operation == Operation::fetch_add;
    const Copy execution{*address, &response->atomic, range.length,
                         adds ? Copy::Kind::fetch_add : Copy::Kind::compare_swap};
    submit({.listener = this, .psn = expected_}, {&execution, 1});
    ++context_.services.counters.rx_atomic_requests;
    accept(request, 1);
  }
}

Response* Responder::remember(const Response& response) {
  if (!responses_) responses_ = std::make_unique<ResponseQueue>();
  Response* kept = responses_->add(response);
  if (kept == nullptr) {
    refuse(NakCode::invalid_request, expected_);
    return nullptr;
  }
  kept->psn = expected_;
  kept->msn = msn_ + 1;
  return kept;
}

void Responder::accept(const wire::Segment& request, std::uint32_t packets) {
  const wire::OpcodeInfo& info = request.info();
  expected_ = expected_ + packets;
  gap_reported_ = false;
  in_progress_ = info.position.last ? Operation::unknown : info.operation;
  if (info.position.last) msn_ = msn_ + 1;
  if (!info.has_payload) {
    owed_.reset();  // the response acknowledges all before it
  } else if (owed_ || request.bth.ack_request) {
    owed_ = wire::Syndrome{};
  }
}

void Responder::on_duplicate(const wire::Segment& request) {
  ++context_.services.counters.duplicate_request;
  const wire::OpcodeInfo& info = request.info();
  if (info.has_payload) {
    if (!owed_) owed_ = wire::Syndrome{};
    return;
  }
  Response* response = responses_ ? responses_->containing(request.bth.psn) : nullptr;
  if (response == nullptr || response->is_atomic != info.has_atomic_eth) return;
  if (!response->is_atomic) {
    const Range& range = response->range;
    const std::uint32_t start = request.bth.psn.steps_from(response->psn) * context_.mtu();
    // A requester never asks again for less recent bytes, so such a copy is the network's.
    if (start < response->start || request.address != range.address + start ||
        request.rkey != range.key || request.length > range.length - start) {
      return;
    }
    response->start = response->cursor = start;
    response->stop = start + request.length;
  }
  response->pending = true;
}

void Responder::refuse(NakCode code, wire::Psn psn, bool reported_by_completion) {
  if (code == NakCode::remote_access) ++context_.services.counters.resp_remote_access_errors;
  refusal_ = {psn, code, reported_by_completion};
  if (responses_) responses_->cancel_from(psn, expected_);
}

void Responder::refuse_receive(WorkRequest& receive, ibv_wc_status status, wire::Psn psn) {
  receive.status = status;
  refuse(status == IBV_WC_LOC_LEN_ERR ? NakCode::invalid_request : NakCode::remote_operation, psn,
         true);
}

// ---- Answers

bool Responder::owes_acknowledgement() const {
  return refusal_ ? !refusal_->queued : owed_.has_value();
}

congestion::Demand Responder::demand() {
  if (context_.has_failed()) return {};
  // An acknowledgement that overtook a response would tell the requester that it was lost.
  if (const Response* response = oldest_pending()) return {.data = response->ready};
  return {.acknowledgement = owes_acknowledgement()};
}

void Responder::produce(congestion::Allowance& allowance) {
  if (context_.has_failed()) return;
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
  const auto address = translate(
      {response.range.address + response.cursor, size, response.range.key}, IBV_ACCESS_REMOTE_READ);
  if (!address) {
    // A late duplicate may well find the region gone, and is no reason to fail the queue pair.
    response.pending = false;
    if (!response.answered) refuse(NakCode::remote_access, psn);
    return true;
  }
  wire::Packet packet = outlet_.allocate();
  if (!packet) return false;

  const wire::Position position{response.cursor == response.start,
                                response.cursor + size == response.stop};
  const Operation operation =
      response.is_atomic ? Operation::atomic_acknowledge : Operation::read_response;
  const Copy fetch{*address, packet.append(size).data(), size, Copy::Kind::fetch};
  wire::wrap_payload(packet, {.bth = context_.bth(wire::rc_opcode(operation, position), psn),
                              .msn = response.msn,
                              .atomic_result = response.atomic.original});
  const Bytes charge = congestion::charge_for(size);
  allowance.spend(charge);
  submit({this, std::move(packet), nullptr, psn, charge}, {&fetch, size > 0 ? 1U : 0U});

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
  wire::wrap_payload(packet, {.bth = context_.bth(wire::rc_opcode(Operation::acknowledge), psn),
                              .syndrome = syndrome,
                              .msn = msn_});
  allowance.spend(0);
  submit({this, std::move(packet), nullptr, psn, 0}, {});
}

// ---- Copies and completion

void Responder::submit(CopyJob job, std::span<const Copy> copies) {
  ++jobs_;
  if (job.request != nullptr) ++job.request->jobs;
  context_.services.memory.submit(std::move(job), copies);
}

void Responder::on_copied(CopyJob& job, CopyOutcome outcome) {
  --jobs_;
  context_.owner.needs_attention();
  if (job.request != nullptr) {
    --job.request->jobs;
    if (outcome != CopyOutcome::done && job.request->status == IBV_WC_SUCCESS) {
      job.request->status = IBV_WC_WR_FLUSH_ERR;
    }
  }
  if (outcome == CopyOutcome::faulted) on_fault(job);

  if (job.charge) {
    if (outcome == CopyOutcome::done) {
      outlet_.transmit(std::move(job.packet), *job.charge);
    } else {
      outlet_.abandon(*job.charge);
    }
  } else if (!job.packet && outcome == CopyOutcome::done) {
    responses_->containing(job.psn)->ready = true;  // an atomic has been executed
  }
}

void Responder::on_fault(const CopyJob& job) {
  if (job.request != nullptr && job.request->operation == Operation::send) {
    refuse_receive(*job.request, IBV_WC_LOC_PROT_ERR, job.psn);
  } else {
    refuse(NakCode::remote_access, job.psn);
  }
}

void Responder::settle() {
  for (WorkRequest* receive = receives_.front();
       receive != nullptr && receive != receiving_ && receive->jobs == 0 &&
       receive->status == IBV_WC_SUCCESS;
       receive = receives_.front()) {
    complete(*receive);
  }
  if (jobs_ > 0) return;  // the application's buffers are in use, or the NAK has not gone

  if (refusal_ && refusal_->queued && !context_.has_failed()) {
    context_.fail();
    if (!refusal_->reported_by_completion) {
      context_.owner.raise(refusal_->code == NakCode::remote_access ? IBV_EVENT_QP_ACCESS_ERR
                                                                    : IBV_EVENT_QP_REQ_ERR);
    }
  }
  if (!context_.has_failed()) return;
  receiving_ = nullptr;
  context_.flush(receives_, &Owner::take_receive, [this](WorkRequest& receive) {
    if (receive.status == IBV_WC_SUCCESS) receive.status = IBV_WC_WR_FLUSH_ERR;
    complete(receive);
  });
}

void Responder::complete(WorkRequest& receive) {
  if (receive.status != IBV_WC_SUCCESS) ++context_.services.counters.resp_cqe_error;
  context_.owner.complete_receive(receive);
  context_.services.requests.release(receive);
}

}  // namespace spindrift::transport
