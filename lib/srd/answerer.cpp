#include "srd/answerer.hpp"

#include "base/allocation.hpp"
#include "srd/endpoint.hpp"
#include "srd/queue_pair.hpp"

namespace spindrift::srd {
namespace {

bool go_together(const Debt& a, const Debt& b) {
  return a.local == b.local && a.reply.destination == b.reply.destination;
}

}  // namespace

Answerer::Answerer(Endpoint& endpoint, spray::Channel& channel)
    : endpoint_(endpoint), channel_(channel) {
  channel.attach(*this);
}

Answerer::~Answerer() {
  forget_all();
  channel_.detach(*this);
}

Debt& Answerer::create(wire::Qpn local, const wire::SrdHeaders& reply, std::uint32_t size) {
  ++debt_count_;
  return endpoint_.debts.create(*this, epoch_, local, reply, size);
}

Debt& Answerer::incur(const wire::SrdPacket& request) {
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

void Answerer::discharge(Debt& debt) {
  endpoint_.debts.destroy(debt);
  if (--debt_count_ == 0) endpoint_.maybe_idle.push_back(*this);
}

void Answerer::answer(Debt& debt, wire::SrdStatus status) {
  IntrusiveList<Debt>::remove(debt);
  if (debt.epoch != epoch_) return discharge(debt);
  if (status != wire::SrdStatus::done && status < wire::SrdStatus::no_receive)
    ++endpoint_.services.counters.srd_refused;
  debt.status = status;
  debt.size = wire::srd_amount(debt.size);
  if (Debt* last = answers_.back(); last != nullptr && go_together(*last, debt) &&
                                    last->reply.message == debt.reply.message &&
                                    last->status == status) {
    last->size += debt.size;
    return discharge(debt);
  }
  answers_.push_back(debt);
  channel_.offer(*this);
}

void Answerer::queue_read(Debt& debt) {
  reads_.push_back(debt);
  channel_.offer(*this);
}

void Answerer::send_data(Debt& debt, wire::Packet packet, Bytes charge) {
  if (!packet || debt.epoch != epoch_) {
    channel_.abandon(charge);
    return answer(debt, wire::SrdStatus::no_access);
  }
  channel_.send_unordered(nullptr, debt.local, std::move(packet), charge, endpoint_.services.now);
  ++endpoint_.services.counters.srd_sent;
  discharge(debt);
}

void Answerer::produce(congestion::Allowance& allowance, Instant /*now*/) {
  while (allowance.permits_acknowledgement() && !answers_.empty()) {
    if (!send_answers(allowance)) return;
  }
  while (allowance.permits_data() && !reads_.empty()) {
    if (!fetch_block(*reads_.front(), allowance)) return;
  }
}

bool Answerer::send_answers(congestion::Allowance& allowance) {
  wire::Packet packet = endpoint_.services.host.pool().allocate();
  if (!packet || !channel_.reserve_unordered()) return false;
  Debt& first = *answers_.pop_front();
  const auto append = [&](const Debt& debt) {
    wire::SrdAnswer{debt.reply.message, debt.status, debt.size}.append_to(packet);
  };
  append(first);
  for (std::size_t count = 1; count < wire::SrdAnswer::most_in_a_packet; ++count) {
    Debt* next = answers_.front();
    if (next == nullptr || !go_together(first, *next)) break;
    append(*next);
    discharge(*next);
  }
  wire::wrap_srd(packet, {.kind = wire::SrdKind::answers, .destination = first.reply.destination});
  allowance.spend(0);
  channel_.send_unordered(nullptr, first.local, std::move(packet), 0, endpoint_.services.now);
  discharge(first);
  return true;
}

bool Answerer::fetch_block(Debt& read, congestion::Allowance& allowance) {
  const Services& services = endpoint_.services;
  const std::uint32_t size = std::min(read.size, services.block_size(channel_));
  // Both are looked up for each block, because either may have gone since the request came.
  QueuePair* source = services.host.find_srd(read.local);
  const bool is_there = source != nullptr && source->responder().is_receiving();
  const auto address = is_there
                           ? source->responder().locate({read.reply.address, size, read.reply.rkey})
                           : transport::MaybeAddress{};
  if (!address) {
    answer(read, is_there ? wire::SrdStatus::no_access : wire::SrdStatus::no_queue_pair);
    return true;
  }
  wire::Packet packet = services.host.pool().allocate();
  if (!packet || !make_room(endpoint_.debts, 1, services.counters.allocation_failures) ||
      !source->responder().make_room_to_copy() || !channel_.reserve_unordered())
    return false;
  allowance.spend(congestion::charge_for(size));
  source->responder().fetch(create(read.local, read.reply, size), address, std::move(packet));
  read.reply.address += size;
  read.reply.offset += size;
  read.size -= size;
  if (read.size == 0) discharge(read);
  return true;
}

void Answerer::on_channel_change(bool /*was_open*/) {
  ++epoch_;
  forget_all();
}

void Answerer::forget_all() {
  for (IntrusiveList<Debt>* list : {&answers_, &reads_}) {
    while (Debt* debt = list->front()) discharge(*debt);
  }
}

}  // namespace spindrift::srd
