#include "srd/endpoint.hpp"

#include "base/allocation.hpp"
#include "srd/queue_pair.hpp"

namespace spindrift::srd {
namespace {

/// A peer can go on asking while it acknowledges nothing, so what it is owed has to be bounded.
constexpr std::size_t max_pending_acks = 1U << 19;
constexpr std::size_t max_pending_acks_per_peer = max_pending_acks / 4;

}  // namespace

Endpoint::~Endpoint() {
  while (AckFlow* ack_flow = all_ack_flows_.front()) destroy(*ack_flow);
}

bool Endpoint::make_room_for(const spray::Channel& channel, const wire::SrdHeaders& packet) {
  if (packet.kind == wire::SrdKind::answers) return true;
  if (QueuePair* target = services.host.find_srd(packet.destination)) {
    const Responder& responder = target->responder();
    const bool takes_a_receive = packet.is_send() || packet.has_immediate();
    if (!responder.make_room_to_copy() || (takes_a_receive && !responder.make_room_to_take()))
      return false;
  }
  if (!packet.is_request()) return true;
  std::uint64_t& failures = services.counters.allocation_failures;
  // The second is for a block of a READ, or a pool full of READs could never be emptied.
  return make_room(pending_acks, 2, failures) &&
         (by_channel_.find(channel.id()) != nullptr ||
          (make_room(ack_flows_, 1, failures) && make_room(by_channel_, 1, failures)));
}

void Endpoint::on_packet(spray::Channel& channel, const wire::SrdPacket& packet,
                         const wire::Packet& frame) {
  if (packet.is_request()) return on_request(channel, packet, frame);
  if (const auto index = static_cast<std::size_t>(channel.id());
      packet.kind == wire::SrdKind::data && index < read_windows_.size())
    read_windows_[index].latest_data = services.now;
  if (QueuePair* target = services.host.find_srd(packet.destination)) {
    target->requester().on_response(channel, packet, frame);
  } else {
    ++services.counters.srd_ignored;
  }
}

void Endpoint::on_request(spray::Channel& channel, const wire::SrdPacket& request,
                          const wire::Packet& frame) {
  AckFlow* ack_flow = by_channel_.find(channel.id());
  if (pending_acks.size() >= max_pending_acks ||
      (ack_flow != nullptr && ack_flow->pending_count() >= max_pending_acks_per_peer)) {
    ++services.counters.srd_overloaded;
    return;
  }
  if (ack_flow == nullptr) {
    ack_flow = &ack_flows_.create(*this, channel);
    by_channel_.insert(channel.id(), *ack_flow);
    all_ack_flows_.push_back(*ack_flow);
  }
  PendingAck& pending = ack_flow->add_pending(request);
  if (QueuePair* target = services.host.find_srd(request.destination)) {
    target->responder().on_request(request, frame, pending);
  } else {
    ack_flow->answer(pending, wire::SrdStatus::no_qp);
  }
}

void Endpoint::end_burst() {
  while (AckFlow* ack_flow = maybe_idle.pop_front()) {
    if (ack_flow->pending_count() == 0) destroy(*ack_flow);
  }
}

void Endpoint::destroy(AckFlow& ack_flow) {
  by_channel_.erase(ack_flow.channel().id());
  ack_flows_.destroy(ack_flow);
}

ReadWindow& Endpoint::read_window_of(const spray::Channel& channel) {
  const auto index = static_cast<std::size_t>(channel.id());
  while (read_windows_.size() <= index) read_windows_.emplace_back();
  return read_windows_[index];
}

}  // namespace spindrift::srd
