#include "srd/responder.hpp"

#include <cassert>

#include "wire/frame.hpp"

namespace spindrift::srd {

using transport::Copy;
using wire::SrdKind;
using wire::SrdStatus;
using JobKind = transport::CopyJob::Kind;

void Responder::on_request(const wire::SrdPacket& request, const wire::Packet& frame,
                           PendingAck& pending) {
  ++context_.traffic.rx_packets;
  if (const Refusal refusal = execute(request, frame, pending))
    pending.ack_flow.answer(pending, *refusal);
}

Responder::Refusal Responder::execute(const wire::SrdPacket& request, const wire::Packet& frame,
                                      PendingAck& pending) {
  transport::Counters& counters = context_.services.counters;
  if (!is_receiving()) return SrdStatus::no_qp;
  if (request.qkey != context_.attributes.qkey) {
    ++counters.bad_qkey;
    return SrdStatus::no_qp;  // A guess at the Q_Key then learns nothing.
  }
  if (request.is_send()) return on_send(request, frame, pending);

  // The whole message is checked each time, so one that would overrun moves nothing.
  const bool is_read = request.kind == SrdKind::read;
  const auto start =
      context_.scope.translate({request.address - request.offset, request.length, request.rkey},
                               is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
  if (!start) {
    ++counters.resp_remote_access_errors;
    return SrdStatus::no_access;
  }
  const bool is_first = request.offset == 0 && request.payload.empty() == (request.length == 0);
  if (is_read) {
    if (request.offset == 0) ++counters.rx_read_requests;
    pending.ack_flow.queue_read(pending);
    return {};
  }
  WorkRequest* receive = nullptr;
  if (request.has_immediate()) {
    receive = take_receive(request);
    if (receive == nullptr) return not_ready();
    receive->operation = wire::Operation::write;
  }
  if (is_first) ++counters.rx_write_requests;
  context_.traffic.served_bytes += request.payload.size();
  const Copy store = Copy::store(start + request.offset, request.payload);
  submit({.listener = this, .kind = JobKind::store, .packet = frame, .request = receive}, pending,
         context_.scope.memory, {&store, store.length > 0 ? 1U : 0U});
  return {};
}

WorkRequest* Responder::take_receive(const wire::SrdPacket& request) {
  WorkRequest* receive = context_.take(&transport::WorkQueues::take_receive);
  if (receive == nullptr) {
    ++context_.services.counters.out_of_buffer;
    return nullptr;
  }
  receives_.push_back(*receive);
  receive->remote_qp = request.source;
  receive->received = request.length;
  receive->solicited = request.solicited;
  receive->immediate_kind =
      request.has_immediate() ? wire::ImmediateKind::immediate : wire::ImmediateKind::none;
  receive->immediate = request.immediate;
  context_.queues.needs_attention();
  return receive;
}

Responder::Refusal Responder::on_send(const wire::SrdPacket& request, const wire::Packet& frame,
                                      PendingAck& pending) {
  WorkRequest* receive = take_receive(request);
  if (receive == nullptr) return not_ready();
  const auto refuse = [&](ibv_wc_status status) {
    if (receive->status == IBV_WC_SUCCESS) receive->status = status;
    return receive->status == IBV_WC_LOC_LEN_ERR ? SrdStatus::receive_too_short
                                                 : SrdStatus::receive_unusable;
  };
  const transport::Scope scope = context_.queues.receive_scope({});
  if (receive->status != IBV_WC_SUCCESS) return refuse(IBV_WC_LOC_PROT_ERR);

  std::array<wire::ByteView, 3> parts{{{}, {}, request.payload}};
  if (const auto outside = wants_grh_ ? wire::parse_frame(frame.bytes()) : std::nullopt) {
    parts = {transport::grh_padding(outside->ip_header()), outside->ip_header(), request.payload};
    receive->ip_header_size = static_cast<std::uint8_t>(outside->ip_header().size());
    receive->received += transport::grh_size;
  }
  if (receive->received > receive->length) return refuse(IBV_WC_LOC_LEN_ERR);
  transport::CopyList list;
  std::uint64_t offset = 0;
  for (const wire::ByteView part : parts) {
    if (!list.plan(scope, *receive, offset, Copy::store(0, part)))
      return refuse(IBV_WC_LOC_PROT_ERR);
    offset += part.size();
  }
  ++context_.services.counters.rx_send_requests;
  context_.traffic.served_bytes += request.payload.size();
  submit({.listener = this, .kind = JobKind::store, .packet = frame, .request = receive}, pending,
         scope.memory, list.copies());
  return {};
}

void Responder::fetch(PendingAck& block, transport::MaybeAddress address, wire::Packet packet) {
  ++context_.traffic.tx_packets;
  context_.traffic.served_bytes += block.size;
  const Copy copy = Copy::fetch(address, packet, block.size);
  wire::wrap_srd(packet, block.reply);
  submit({.listener = this,
          .kind = JobKind::send_packet,
          .packet = std::move(packet),
          .charge = static_cast<std::uint32_t>(sched::charge_for(block.size))},
         block, context_.scope.memory, {&copy, block.size > 0 ? 1U : 0U});
}

void Responder::submit(transport::CopyJob&& job, PendingAck& pending, transport::Memory* memory,
                       std::span<const Copy> copies) {
  if (job.request != nullptr) ++job.request->jobs;
  copying_.push_back(pending);
  context_.services.copies.submit(std::move(job), memory, copies);
}

void Responder::on_copied(transport::CopyJob& job, transport::CopyOutcome outcome) {
  assert(!copying_.empty());
  PendingAck& pending = *copying_.pop_front();
  const bool is_done = outcome == transport::CopyOutcome::done;
  if (job.sends()) {
    return pending.ack_flow.send_data(pending, is_done ? std::move(job.packet) : wire::Packet{},
                                      job.charge);
  }
  SrdStatus status = is_done ? SrdStatus::done : SrdStatus::no_access;
  if (WorkRequest* receive = job.request) {
    --receive->jobs;
    context_.queues.needs_attention();
    if (!is_done) {
      const bool is_send = receive->operation == wire::Operation::send;
      receive->status = is_send ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_ACCESS_ERR;
      if (is_send) status = SrdStatus::receive_unusable;
    }
  }
  if (outcome == transport::CopyOutcome::gone) status = SrdStatus::no_qp;
  pending.ack_flow.answer(pending, status);
}

void Responder::progress() {
  while (!receives_.empty() && receives_.front()->jobs == 0)
    context_.complete_receive(*receives_.front());
  if (is_flushed()) context_.flush_receives(receives_);
}

}  // namespace spindrift::srd
