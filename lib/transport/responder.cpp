// This file checks requests (9.7.4.1), and executes them.
#include "transport/responder.hpp"

#include <algorithm>
#include <bit>
#include <cassert>

namespace spindrift::transport {

using wire::NakCode;
using wire::Operation;
using Stage = Response::Stage;

Responder::~Responder() {
  assert(jobs_ == 0);
  context_.services.requests.release_all(receives_);
}

void Responder::on_request(wire::Stretch& request) {
  if (has_refusal() || !check_sequence(request)) return;
  if (!context_.make_room_to_store(request)) {
    if (!context_.is_reliable()) drop_message();
    return;  // The request counts as lost.
  }
  const Scope scope = remote_scope(request.srq);
  if (scope.memory == nullptr || !is_in_place(request)) {
    refuse(request, NakCode::invalid_request);
    return;
  }
  srq_ = request.srq;
  switch (request.info.operation) {
    case Operation::send: on_send(request); break;
    case Operation::write: on_write(request, scope); break;
    case Operation::read: on_read(request, scope); break;
    default: on_atomic(request, scope); break;
  }
}

/// Returns whether the request has the expected PSN (9.7.4.1.2). If not, it is answered or dropped
/// here.
bool Responder::check_sequence(wire::Stretch& request) {
  using Place = wire::Stretch::Place;
  if (!context_.is_reliable()) {
    // UC drops a message that has lost a packet, and starts afresh with any message's first packet.
    const bool is_first = request.info.position.first;
    if (in_progress_ != Operation::unknown && (is_first || request.bth.psn != expected_))
      drop_message();
    if (is_first) expected_ = request.bth.psn;
    return is_first || in_progress_ != Operation::unknown;
  }
  // Only within a message can a stretch be partly a duplicate.
  const bool may_overlap =
      in_progress_ != Operation::unknown && (!request.is_plain || request.size <= context_.mtu());
  const bool is_behind = request.bth.psn.steps_from(expected_) >= wire::Psn::half;
  const Place place = is_behind && !may_overlap
                          ? Place::behind
                          : request.align_to(expected_, held_of_expected_, context_.mtu_log());
  if (place == Place::behind) {
    on_duplicate(request);
  } else if (place == Place::ahead) {
    // Only the first packet beyond a gap gets a sequence NAK (C9-114).
    ++context_.services.counters.out_of_sequence;
    if (std::exchange(phase_, Phase::awaiting_resend) == Phase::in_sequence)
      owed_ = wire::Syndrome::nak(NakCode::sequence);
  }
  return place == Place::here;
}

/// Returns whether the opcode may follow the last one (C9-81), and the payload's length suits its
/// place in the message (9.7.4.1.6).
bool Responder::is_in_place(const wire::Stretch& request) const {
  const auto [first, last] = request.info.position;
  const std::size_t end = request.offset + request.size;
  return in_progress_ == (first ? Operation::unknown : request.info.operation) &&
         (first || request.srq == srq_) && (request.size > 0 || (first && last)) &&
         (!request.is_plain || (last ? end <= context_.mtu() : end == context_.mtu()));
}

/// An operation that the queue pair has not enabled is an invalid request (C9-82).
bool Responder::check_access(const wire::Stretch& request, unsigned access) {
  if ((context_.attributes.qp_access_flags & access) != 0) return true;
  refuse(request, NakCode::invalid_request);
  return false;
}

/// XRC's keys are those of the receive queue that the request names.
Scope Responder::remote_scope(wire::Srqn srq) const {
  if (context_.service == wire::Service::xrc) return context_.queues.receive_scope(srq);
  return context_.scope;
}

void Responder::on_write(const wire::Stretch& request, const Scope& scope) {
  const wire::OpcodeInfo& info = request.info;
  const std::uint32_t size = request.size;
  if (info.position.first) {
    if (!check_access(request, IBV_ACCESS_REMOTE_WRITE)) return;
    write_left_ = {request.address, request.length, request.rkey};
    write_length_ = request.length;
    write_start_ = expected_;
  }
  // The payloads must add up to the length in the RETH (9.7.4.1.6).
  if (write_length_ > limits::message_size ||
      (info.position.last ? size != write_left_.length : size >= write_left_.length)) {
    refuse(request, NakCode::invalid_request);
    return;
  }
  // A bad R_Key, range or right is a remote access error (C9-89). All that is left of the WRITE is
  // checked each time, so one that would overrun stores nothing.
  const auto address = scope.translate(write_left_, IBV_ACCESS_REMOTE_WRITE);
  if (!address) {
    const bool fails_a_receive =
        info.immediate_kind == wire::ImmediateKind::immediate && context_.is_reliable();
    if (fails_a_receive && !context_.make_room_to_take()) return;
    refuse(request, NakCode::remote_access);
    if (fails_a_receive) fail_receive_of_write();
    return;
  }
  // A WRITE takes a receive only with the packet that has its immediate (9.7.7.2.5).
  WorkRequest* receive = nullptr;
  if (info.immediate_kind == wire::ImmediateKind::immediate) {
    receive = receiving_ = take_receive();
    if (receive == nullptr) return;
    receive->operation = Operation::write;
    receive->received = write_length_;
    end_receive(request);
  }

  CopyList list;
  list.add(address, request.pieces, Copy::Kind::store);
  write_tail_.split(list, address, {write_length_ - write_left_.length, size, write_left_.length});
  submit_store(receive, request.buffers, scope.memory, list);
  write_left_.address += size;
  write_left_.length -= size;
  context_.traffic.served_bytes += size;
  if (info.position.last) ++context_.services.counters.rx_write_requests;
  accept(request, request.psns(context_.mtu_log()));
}

/// A READ's length (C9-94) and its whole range (C9-89) are checked before any of it is answered.
void Responder::on_read(const wire::Stretch& request, const Scope& scope) {
  const Sge sge{request.address, request.length, request.rkey};
  if (!check_access(request, IBV_ACCESS_REMOTE_READ)) return;
  if (sge.length > limits::message_size) {
    refuse(request, NakCode::invalid_request);
  } else if (!scope.translate(sge, IBV_ACCESS_REMOTE_READ)) {
    refuse(request, NakCode::remote_access);
  } else if (const Response* response =
                 remember(request, {.packets = context_.packets_for(sge.length),
                                    .sge = sge,
                                    .stop = sge.length,
                                    .stage = Stage::answering})) {
    ++context_.services.counters.rx_read_requests;
    context_.traffic.served_bytes += sge.length;
    accept(request, response->packets);
  }
}

/// An atomic whose address is not a multiple of eight is an invalid request (9.4.5).
void Responder::on_atomic(const wire::Stretch& request, const Scope& scope) {
  const Operation operation = request.info.operation;
  const bool only_stores = operation == Operation::atomic_write;
  const unsigned access = only_stores ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  const Sge sge{request.address, sizeof(std::uint64_t), request.rkey};
  if (!check_access(request, access)) return;
  if (sge.address % sge.length != 0 ||
      (only_stores && (request.length != sge.length || request.size != sge.length))) {
    refuse(request, NakCode::invalid_request);
    return;
  }
  const auto address = scope.translate(sge, access);
  if (!address) {
    refuse(request, NakCode::remote_access);
    return;
  }
  Response* response =
      remember(request, {.packets = 1,
                         .sge = sge,
                         .atomic = {request.swap_or_add, request.compare},
                         .stage = only_stores ? Stage::answering : Stage::executing});
  if (response == nullptr) return;
  if (only_stores) {
    CopyList list;
    std::array<std::uint8_t, sizeof(std::uint64_t)> word{};
    list.add(address, request.pieces, Copy::Kind::store);
    list.take_end(word);
    list.add(Copy::store_word(address, std::bit_cast<std::uint64_t>(word), sge.length,
                              Copy::Kind::atomic_write));
    submit_store(nullptr, request.buffers, scope.memory, list);
  } else {
    const Copy execution{
        address, &response->atomic, sge.length,
        operation == Operation::fetch_add ? Copy::Kind::fetch_add : Copy::Kind::compare_swap};
    submit({this, CopyJob::Kind::atomic, expected_}, scope.memory, {&execution, 1});
  }
  ++context_.services.counters.rx_atomic_requests;
  context_.traffic.served_bytes += sge.length;
  accept(request, 1);
}

/// A READ or an atomic beyond the responder's resources is an invalid request (C9-86).
Response* Responder::remember(const wire::Stretch& request, const Response& response) {
  const auto create = [this] { responses_ = std::make_unique<ResponseQueue>(); };
  if (!responses_ && !try_allocating(context_.services.counters.allocation_failures, create))
    return nullptr;  // The request counts as lost.
  Response* kept = responses_->add(response);
  if (kept == nullptr) {
    refuse(request, NakCode::invalid_request);
    return nullptr;
  }
  kept->psn = expected_;
  kept->msn = msn_ + 1;
  kept->request = request.info.operation;
  kept->srq = request.srq;
  return kept;
}

/// The MSN counts each new message once (C9-148), and AckReq must be answered (C9-116).
void Responder::accept(const wire::Stretch& request, std::uint32_t packets) {
  assert(!has_refusal());
  const wire::OpcodeInfo& info = request.info;
  expected_ = expected_ + packets;
  held_of_expected_ = request.remainder(context_.mtu_log());
  phase_ = Phase::in_sequence;
  in_progress_ = info.position.last ? Operation::unknown : info.operation;
  if (info.position.last) msn_ = msn_ + 1;
  if (awaits_response(info.operation)) {
    owed_.reset();  // The response acknowledges all before it (9.7.5.1.2).
  } else if (owed_ || request.bth.ack_request) {
    owed_ = wire::Syndrome{};
  }
}

/// A duplicate SEND or WRITE is only acknowledged (C9-105), a READ is executed again (C9-107), and
/// an atomic gets its saved result (o9-66). One that matches no original is dropped (9.7.5.1.4).
void Responder::on_duplicate(const wire::Stretch& request) {
  ++context_.services.counters.duplicate_request;
  const wire::OpcodeInfo& info = request.info;
  if (!awaits_response(info.operation)) {
    if (!owed_) owed_ = wire::Syndrome{};
    return;
  }
  Response* response = responses_ ? responses_->containing(request.bth.psn) : nullptr;
  if (response == nullptr || response->request != info.operation) return;
  if (info.operation == Operation::read) {
    const Sge& sge = response->sge;
    const std::uint32_t start = request.bth.psn.steps_from(response->psn) * context_.mtu();
    // A requester never asks again for less recent bytes, so such a copy is the network's.
    if (start < response->start || request.address != sge.address + start ||
        request.rkey != sge.key || request.length > sge.length - start) {
      return;
    }
    response->start = response->cursor = start;
    response->stop = start + request.length;
  }
  if (response->stage == Stage::answered) response->stage = Stage::repeating;
}

/// Refuses the request that has the expected PSN. Without reliability, its message is only dropped.
void Responder::refuse(const wire::Stretch& request, NakCode code) {
  if (!context_.is_reliable()) return drop_message();
  stop(code, expected_);
  const wire::OpcodeInfo& info = request.info;
  std::optional<Sge> range;
  if (info.operation == Operation::send) {
    if (info.immediate_kind == wire::ImmediateKind::invalidate) range = {0, 0, request.immediate};
  } else if (info.operation == Operation::fetch_add || info.operation == Operation::compare_swap) {
    range = {request.address, sizeof(std::uint64_t), request.rkey};
  } else if (info.position.first) {
    range = {request.address, request.length, request.rkey};
  } else if (in_progress_ == Operation::write) {
    range = whole_write();
  }
  blame(info.operation, range);
}

void Responder::refuse_late(wire::Psn psn) {
  // Only the latest WRITE's range is remembered, and only until a refusal's takes its place.
  const bool is_of_latest_write =
      write_length_ > 0 && psn.steps_from(write_start_) < context_.packets_for(write_length_);
  const Response* response = responses_ ? responses_->containing(psn) : nullptr;
  stop(NakCode::remote_access, psn);
  if (response != nullptr) return blame(response->request, response->sge);
  blame(Operation::write, is_of_latest_write ? std::optional{whole_write()} : std::nullopt);
}

Sge Responder::whole_write() const {
  return {write_left_.address + write_left_.length - write_length_, write_length_, write_left_.key};
}

void Responder::blame(Operation operation, const std::optional<Sge>& range) {
  refusal_.operation = operation;
  refusal_.has_range = range.has_value();
  if (!range) return;
  write_left_ = *range;
  write_length_ = 0;
}

void Responder::drop_message() {
  ++context_.services.counters.unreliable_dropped;
  in_progress_ = Operation::unknown;
}

void Responder::stop(NakCode code, wire::Psn psn, bool reported_by_completion) {
  if (code == NakCode::remote_access) ++context_.services.counters.resp_remote_access_errors;
  refusal_ = {psn, code, reported_by_completion};
  phase_ = context_.is_reliable() ? Phase::refusing : Phase::refused;
  if (responses_) responses_->cancel_from(psn, expected_);
}

void Responder::submit(CopyJob&& job, Memory* memory, std::span<const Copy> copies) {
  ++jobs_;
  if (job.request != nullptr) ++job.request->jobs;
  context_.services.copies.submit(std::move(job), memory, copies);
}

void Responder::submit_store(WorkRequest* receive, std::span<const wire::Packet> buffers,
                             Memory* memory, const CopyList& list) {
  submit({this, CopyJob::Kind::store, expected_, buffers.front(), receive}, memory, list.copies());
  context_.services.copies.keep(buffers.subspan(1));
}

void Responder::on_copied(CopyJob& job, CopyOutcome outcome) {
  assert(jobs_ > 0);
  --jobs_;
  context_.queues.needs_attention();
  if (job.request != nullptr) {
    --job.request->jobs;
    if (outcome != CopyOutcome::done && job.request->status == IBV_WC_SUCCESS) {
      job.request->status = IBV_WC_WR_FLUSH_ERR;
    }
  }
  if (outcome == CopyOutcome::gone) {
    // An application that has ended sends no NAK, just as a host that has vanished.
    refusal_ = {job.psn, NakCode::remote_operation, true};
    phase_ = Phase::refused;
  } else if (outcome == CopyOutcome::faulted) {
    if (job.request != nullptr && job.request->operation == Operation::send) {
      refuse_receive(*job.request, IBV_WC_LOC_PROT_ERR, job.psn);
    } else {
      if (job.request != nullptr) job.request->status = IBV_WC_LOC_ACCESS_ERR;
      refuse_late(job.psn);
    }
  }

  if (job.sends()) {
    if (outcome == CopyOutcome::done) {
      sink_.transmit(job);
    } else {
      sink_.abandon(job);
    }
  } else if (job.kind == CopyJob::Kind::atomic && outcome == CopyOutcome::done) {
    Response& response = *responses_->containing(job.psn);
    if (response.stage == Stage::executing) response.stage = Stage::answering;
  }
}

}  // namespace spindrift::transport
