// This file turns requests into packets.
#include "srd/requester.hpp"

#include <cstring>

#include "base/allocation.hpp"

namespace spindrift::srd {

using Stage = Message::Stage;
using wire::SrdKind;

void Requester::progress() {
  while (Message* message = finished_.front()) {
    WorkRequest& request = message->request;
    forget(*message);
    context_.complete_send(request);
  }
  // All are taken at once, or one that waits for a silent peer would hold up those behind it.
  for (std::uint32_t count = 0; count < limits::work_queue_depth; ++count) {
    const bool takes_any = context_.state() == IBV_QPS_RTS || context_.has_failed();
    if (!takes_any) return;
    if (unadmitted_ == nullptr && context_.queues.has_send())
      unadmitted_ = context_.take(&transport::WorkQueues::take_send);
    if (unadmitted_ == nullptr) return;
    if (!try_allocating(services().counters.allocation_failures, [this] { admit(*unadmitted_); }))
      return context_.queues.put_off();
    unadmitted_ = nullptr;
  }
}

void Requester::admit(WorkRequest& request) {
  if (context_.has_failed()) request.status = IBV_WC_WR_FLUSH_ERR;
  if (request.status == IBV_WC_SUCCESS) request.status = check_locally(context_.scope, request);
  if (request.status != IBV_WC_SUCCESS) return context_.complete_send(request);
  spray::Channel* channel = services().host.channel_to(request.destination, request.remote_qp);
  if (channel == nullptr) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
    return context_.complete_send(request);
  }
  endpoint_.messages.reserve(endpoint_.messages.size() + 1);
  by_id_.reserve(by_id_.size() + 1);
  Peer& peer = peer_on(*channel);
  Message& message = endpoint_.messages.create(services().timers, peer, request);
  do {
    message.id = std::exchange(next_id_, next_id_ + 1);
  } while (!by_id_.insert(Id{message.id.value()}, message));
  peer.add(message);
}

Peer& Requester::peer_on(spray::Channel& channel) {
  if (Peer* known = by_channel_.find(channel.id())) return *known;
  by_channel_.reserve(by_channel_.size() + 1);
  Peer& peer = endpoint_.peers.create(*this, channel, endpoint_.read_window_of(channel));
  by_channel_.insert(channel.id(), peer);
  peers_.push_back(peer);
  return peer;
}

wire::SrdHeaders Requester::headers_for(const Message& message, std::uint32_t block_size) const {
  const WorkRequest& request = message.request;
  const bool has_immediate = request.immediate_kind == wire::ImmediateKind::immediate;
  wire::SrdHeaders headers{.kind = has_immediate ? SrdKind::send_with_immediate : SrdKind::send,
                           .destination = request.remote_qp,
                           .message = message.id,
                           .solicited = request.solicited,
                           .qkey = context_.qkey_for(request),
                           .length = static_cast<std::uint32_t>(request.length),
                           .immediate = request.immediate};
  if (request.operation == wire::Operation::send) return headers;
  headers.rkey = request.rkey;
  headers.address = request.remote_address;
  const bool is_all_in_one = message.offset == 0 && request.length <= block_size;
  if (has_immediate && (is_all_in_one || message.offset == request.length)) {
    headers.kind = SrdKind::write_with_immediate;
  } else {
    headers.kind = message.is_read() ? SrdKind::read : SrdKind::write;
    headers.offset = message.offset;
    headers.address += message.offset;
  }
  return headers;
}

bool Requester::send_next(Message& message, std::uint32_t block_size, sched::Allowance& allowance) {
  WorkRequest& request = message.request;
  wire::Packet packet = services().host.pool().allocate();
  if (!packet || !context_.make_room_to_copy()) return false;
  const wire::SrdHeaders headers = headers_for(message, block_size);
  if (headers.is_send())
    block_size = services().block_size(message.peer.channel(), wire::srd_send_header_size);
  const std::uint32_t size =
      message.is_read() ? 0 : std::min(headers.length - message.offset, block_size);

  const auto payload = transport::Copy::fetch(0, packet, size);
  transport::CopyList list;
  if (headers.is_send() && headers.length > block_size) {
    fail(message, IBV_WC_LOC_LEN_ERR);
  } else if (request.is_inline) {
    std::memcpy(payload.local, request.inline_data.data() + message.offset, size);
  } else if (!list.plan(context_.scope, request, message.offset, payload)) {
    fail(message, IBV_WC_LOC_PROT_ERR);
  }
  if (message.has_failed()) {
    advance(message);
    return true;
  }

  if (!message.peer.channel().reserve_unordered()) return false;
  const std::uint32_t covered = message.is_read() ? headers.read_size() : size;
  message.offset += covered;
  message.peer.set_unanswered(message, message.unanswered + wire::srd_amount(covered));
  if (message.offset == headers.length) {
    const bool owes_immediate =
        request.immediate_kind == wire::ImmediateKind::immediate && !headers.has_immediate();
    message.stage = owes_immediate ? Stage::storing : Stage::sent;
    IntrusiveList<Message, Message>::remove(message);
  }
  wire::wrap_srd(packet, headers);
  const Bytes charge = sched::charge_for(size);
  allowance.spend(charge);
  submit(message,
         {.kind = transport::CopyJob::Kind::send_packet,
          .packet = std::move(packet),
          .charge = static_cast<std::uint32_t>(charge)},
         list.copies());
  return true;
}

void Requester::submit(Message& message, transport::CopyJob&& job,
                       std::span<const transport::Copy> copies) {
  ++message.request.jobs;
  job.listener = this;
  job.psn = message.id;
  job.request = &message.request;
  context_.services.copies.submit(std::move(job), context_.scope.memory, copies);
}

void Requester::on_copied(transport::CopyJob& job, transport::CopyOutcome outcome) {
  Message& message = *by_id_.find(Id{job.psn.value()});
  spray::Channel& channel = message.peer.channel();
  --message.request.jobs;
  const bool is_done = outcome == transport::CopyOutcome::done;
  if (!is_done) fail(message, IBV_WC_LOC_PROT_ERR);
  if (!job.sends()) return advance(message);
  if (is_done && message.stage != Stage::given_up) {
    message.latest = channel.send_unordered(&message.peer, context_.scope.user.qp,
                                            std::move(job.packet), job.charge, services().now);
    ++services().counters.srd_sent;
    ++context_.traffic.tx_packets;
    return advance(message);
  }
  channel.abandon(job.charge);
  count_off(message, wire::srd_amount(job.charge - sched::charge_for(0)));
}

}  // namespace spindrift::srd
