#include "srd/ack_flow.hpp"

#include <cassert>

#include "base/allocation.hpp"
#include "srd/endpoint.hpp"
#include "srd/queue_pair.hpp"

namespace spindrift::srd {
namespace {

bool go_together(const PendingAck& a, const PendingAck& b) {
  return a.local == b.local && a.reply.destination == b.reply.destination;
}

}  // namespace

AckFlow::AckFlow(Endpoint& endpoint, spray::Channel& channel)
    : endpoint_(endpoint), channel_(channel) {
  channel.attach(*this);
}

AckFlow::~AckFlow() {
  forget_all();
  channel_.detach(*this);
}

PendingAck& AckFlow::create(wire::Qpn local, const wire::SrdHeaders& reply, std::uint32_t size) {
  ++pending_count_;
  return endpoint_.pending_acks.create(*this, epoch_, local, reply, size);
}

PendingAck& AckFlow::add_pending(const wire::SrdPacket& request) {
  const bool is_read = request.kind == wire::SrdKind::read;
  return create(request.destination,
                {.kind = wire::SrdKind::data,
                 .destination = request.source,
                 .message = request.message,
                 .rkey = request.rkey,
                 .address = request.address,
                 .length = request.length,
                 .offset = request.offset},
                is_read ? request.read_size() : static_cast<std::uint32_t>(request.payload.size()));
}

void AckFlow::remove_pending(PendingAck& pending) {
  assert(pending_count_ > 0);
  endpoint_.pending_acks.destroy(pending);
  if (--pending_count_ == 0) endpoint_.maybe_idle.push_back(*this);
}

void AckFlow::answer(PendingAck& pending, wire::SrdStatus status) {
  IntrusiveList<PendingAck>::remove(pending);
  if (pending.epoch != epoch_) return remove_pending(pending);
  if (status != wire::SrdStatus::done && status < wire::SrdStatus::no_receive)
    ++endpoint_.services.counters.srd_refused;
  pending.status = status;
  pending.size = wire::srd_amount(pending.size);
  if (PendingAck* last = answers_.back(); last != nullptr && go_together(*last, pending) &&
                                          last->reply.message == pending.reply.message &&
                                          last->status == status) {
    last->size += pending.size;
    return remove_pending(pending);
  }
  answers_.push_back(pending);
  channel_.offer(*this);
}

void AckFlow::queue_read(PendingAck& pending) {
  reads_.push_back(pending);
  channel_.offer(*this);
}

void AckFlow::send_data(PendingAck& pending, wire::Packet packet, Bytes charge) {
  if (!packet || pending.epoch != epoch_) {
    channel_.abandon(charge);
    return answer(pending, wire::SrdStatus::no_access);
  }
  channel_.send_unordered(nullptr, pending.local, std::move(packet), charge,
                          endpoint_.services.now);
  ++endpoint_.services.counters.srd_sent;
  remove_pending(pending);
}

void AckFlow::produce(sched::Allowance& allowance, Instant /*now*/) {
  while (allowance.permits_acknowledgement() && !answers_.empty()) {
    if (!send_answers(allowance)) return;
  }
  while (allowance.permits_data() && !reads_.empty()) {
    if (!fetch_block(*reads_.front(), allowance)) return;
  }
}

bool AckFlow::send_answers(sched::Allowance& allowance) {
  wire::Packet packet = endpoint_.services.host.pool().allocate();
  if (!packet || !channel_.reserve_unordered()) return false;
  PendingAck& first = *answers_.pop_front();
  const auto append = [&](const PendingAck& pending) {
    wire::SrdAnswer{pending.reply.message, pending.status, pending.size}.append_to(packet);
  };
  append(first);
  for (std::size_t count = 1; count < wire::SrdAnswer::max_in_a_packet; ++count) {
    PendingAck* next = answers_.front();
    if (next == nullptr || !go_together(first, *next)) break;
    append(*next);
    remove_pending(*next);
  }
  wire::wrap_srd(packet, {.kind = wire::SrdKind::answers, .destination = first.reply.destination});
  allowance.spend(0);
  channel_.send_unordered(nullptr, first.local, std::move(packet), 0, endpoint_.services.now);
  remove_pending(first);
  return true;
}

bool AckFlow::fetch_block(PendingAck& read, sched::Allowance& allowance) {
  const Services& services = endpoint_.services;
  const std::uint32_t size = std::min(read.size, services.block_size(channel_));
  // Both are looked up for each block, because either may have gone since the request came.
  QueuePair* source = services.host.find_srd(read.local);
  const bool is_there = source != nullptr && source->responder().is_receiving();
  const auto address = is_there
                           ? source->responder().locate({read.reply.address, size, read.reply.rkey})
                           : transport::MaybeAddress{};
  if (!address) {
    answer(read, is_there ? wire::SrdStatus::no_access : wire::SrdStatus::no_qp);
    return true;
  }
  wire::Packet packet = services.host.pool().allocate();
  if (!packet || !make_room(endpoint_.pending_acks, 1, services.counters.allocation_failures) ||
      !source->responder().make_room_to_copy() || !channel_.reserve_unordered())
    return false;
  allowance.spend(sched::charge_for(size));
  source->responder().fetch(create(read.local, read.reply, size), address, std::move(packet));
  read.reply.address += size;
  read.reply.offset += size;
  read.size -= size;
  if (read.size == 0) remove_pending(read);
  return true;
}

void AckFlow::on_channel_change(bool /*was_open*/) {
  ++epoch_;
  forget_all();
}

void AckFlow::forget_all() {
  for (IntrusiveList<PendingAck>* list : {&answers_, &reads_}) {
    while (PendingAck* pending = list->front()) remove_pending(*pending);
  }
}

}  // namespace spindrift::srd
