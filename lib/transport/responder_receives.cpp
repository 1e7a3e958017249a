// This file takes, fills and completes receives.
#include "transport/responder.hpp"

#include <algorithm>
#include <cassert>

namespace spindrift::transport {

using wire::NakCode;

/// A message that finds no receive gets an RNR NAK with the queue pair's minimum timer (9.7.5.2.8).
WorkRequest* Responder::take_receive() {
  if (receiving_ != nullptr) {
    receiving_->received = 0;
    return receiving_;
  }
  // Without memory the packet counts as lost. An RNR NAK would fail a requester that allows none.
  if (!context_.make_room_to_take()) return nullptr;
  WorkRequest* receive = context_.take(&WorkQueues::take_receive, srq_);
  if (receive != nullptr) {
    receives_.push_back(*receive);
  } else {
    ++context_.services.counters.out_of_buffer;
    owed_ = wire::Syndrome::rnr(context_.attributes.min_rnr_timer);
    phase_ = Phase::awaiting_resend;
  }
  return receive;
}

// These three return whether the message may go on, and have dealt with it if not.

bool Responder::begin_receive() {
  receiving_ = take_receive();
  if (receiving_ == nullptr) return false;
  // As on an adapter, only the keys of the bytes that the message touches are looked at.
  const ibv_wc_status status = receiving_->status;
  if (status != IBV_WC_SUCCESS) refuse_receive(*receiving_, status, expected_);
  return status == IBV_WC_SUCCESS;
}

/// A SEND that is longer than its receive is an invalid request (C9-91).
bool Responder::check_length(std::size_t size) {
  WorkRequest& receive = *receiving_;
  if (size <= std::min<std::uint64_t>(receive.length, limits::message_size) - receive.received) {
    return true;
  }
  if (context_.is_reliable()) {
    refuse_receive(receive, IBV_WC_LOC_LEN_ERR, expected_);
  } else {
    // No sender can end an unreliable queue pair.
    receive.status = IBV_WC_LOC_LEN_ERR;
    receiving_ = nullptr;
    drop_message();
  }
  return false;
}

bool Responder::store(std::span<const wire::Piece> pieces, std::uint32_t size,
                      std::span<const wire::Packet> buffers) {
  WorkRequest& receive = *receiving_;
  const Scope scope = context_.queues.receive_scope(srq_);
  CopyList list;
  if (!list.plan(scope, receive, receive.received, pieces, size, Copy::Kind::store)) {
    refuse_receive(receive, IBV_WC_LOC_PROT_ERR, expected_);
    return false;
  }
  submit_store(&receive, buffers, scope.memory, list);
  receive.received += size;
  return true;
}

bool Responder::store(wire::ByteView bytes, const wire::Packet& frame) {
  const wire::Piece piece = wire::Piece::of(bytes);
  return store({&piece, 1}, piece.size, {&frame, 1});
}

void Responder::end_receive(const wire::Headers& last) {
  WorkRequest& receive = *std::exchange(receiving_, nullptr);
  receive.immediate_kind = wire::describe(last.bth.opcode).immediate_kind;
  receive.immediate = last.immediate;
  receive.solicited = last.bth.solicited;
  receive.responses = responses_ ? responses_->count() : 0;
}

void Responder::on_send(const wire::Stretch& request) {
  const wire::OpcodeInfo& info = request.info;
  if ((info.position.first && !begin_receive()) || !check_length(request.size)) return;
  if (info.immediate_kind == wire::ImmediateKind::invalidate) {
    const Scope scope = remote_scope(srq_);
    if (scope.memory == nullptr || !scope.memory->invalidate(scope.user, request.immediate)) {
      refuse(request, NakCode::remote_access);
      return;
    }
  }
  if (!store(request.pieces, request.size, request.buffers)) return;
  context_.traffic.served_bytes += request.size;
  if (info.position.last) {
    end_receive(request);
    ++context_.services.counters.rx_send_requests;
  }
  accept(request, request.psns(context_.mtu_log()));
}

void Responder::on_datagram(const wire::Segment& datagram, wire::ByteView ip_header,
                            const wire::Packet& frame) {
  if (has_refusal() || !context_.make_room_to_copy()) return;
  // A datagram with the wrong Q_Key is dropped silently, and counted.
  if (datagram.qkey != context_.attributes.qkey) {
    ++context_.services.counters.bad_qkey;
    return;
  }
  const wire::ByteView padding = grh_padding(ip_header);
  if (begin_receive() && check_length(grh_size + datagram.payload.size()) &&
      store(padding, frame) && store(ip_header, frame) && store(datagram.payload, frame)) {
    receiving_->remote_qp = datagram.source;
    receiving_->ip_header_size = static_cast<std::uint8_t>(ip_header.size());
    end_receive(datagram);
    context_.traffic.served_bytes += datagram.payload.size();
    ++context_.services.counters.rx_send_requests;
  }
}

/// Apart from its length, a fault in a receive is a remote operational error (9.7.4.1.7).
void Responder::refuse_receive(WorkRequest& receive, ibv_wc_status status, wire::Psn psn) {
  receive.status = status;
  stop(status == IBV_WC_LOC_LEN_ERR ? NakCode::invalid_request : NakCode::remote_operation, psn,
       true);
}

void Responder::fail_receive_of_write() {
  WorkRequest* receive = context_.take(&WorkQueues::take_receive, srq_);
  if (receive == nullptr) return;
  receive->operation = wire::Operation::write;
  receive->status = IBV_WC_LOC_ACCESS_ERR;
  receives_.push_back(*receive);
}

void Responder::flush_receives_in_hand() {
  assert(jobs_ == 0);
  receiving_ = nullptr;
  while (WorkRequest* receive = receives_.front()) {
    receive->status = IBV_WC_WR_FLUSH_ERR;
    context_.complete_receive(*receive);
  }
}

bool Responder::can_complete(const WorkRequest& receive) const {
  const bool was_too_short = !context_.is_reliable() && receive.status == IBV_WC_LOC_LEN_ERR;
  // The application may leave once it has the receive. An earlier READ would then fail, and with
  // it the message that was delivered.
  if (responses_ && !responses_->has_answered(receive.responses)) return false;
  return &receive != receiving_ && receive.jobs == 0 &&
         (receive.status == IBV_WC_SUCCESS || was_too_short);
}

/// An error of class A or C moves the responder's own queue pair to ERR. It raises an event unless
/// a completion reports it (9.9.3).
void Responder::fail_for_refusal() {
  FailedRequest failed = FailedRequest::of_peer(
      refusal_.operation, refusal_.has_range ? std::optional{write_left_} : std::nullopt);
  receives_.for_each([&](const WorkRequest& receive) {
    if (failed.opcode == nullptr && receive.status != IBV_WC_SUCCESS)
      failed = FailedRequest::of_receive(context_.queues.receive_scope(receive.srq), receive);
  });
  context_.fail({refusal_.cause()}, failed);
  if (refusal_.reported_by_completion) return;
  context_.queues.raise(refusal_.code == NakCode::remote_access ? IBV_EVENT_QP_ACCESS_ERR
                                                                : IBV_EVENT_QP_REQ_ERR);
}

void Responder::progress() {
  while (!receives_.empty() && can_complete(*receives_.front()))
    context_.complete_receive(*receives_.front());
  if (jobs_ > 0) return;  // The application's buffers are in use, or the NAK has not gone.

  if (phase_ == Phase::refused && !context_.has_failed()) fail_for_refusal();
  if (!context_.has_failed()) return;
  receiving_ = nullptr;
  context_.flush_receives(receives_);
}

}  // namespace spindrift::transport
