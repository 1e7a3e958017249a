#include "client/objects.hpp"

namespace spindrift::client {

CompletionQueue::CompletionQueue(Arenas& arenas, std::uint32_t entries, std::size_t cores)
    : rings_(arenas.allocate(cores * abi::completion_ring_shape(entries).bytes())),
      poller_(rings_.memory(), entries, cores),
      entries_(entries),
      is_on_card_(arenas.card_doorbell() != nullptr) {}

CompletionPoller CompletionQueue::poller_for(std::size_t core) const {
  return {abi::completion_ring_shape(entries_).for_core(rings_.memory(), core), entries_, 1};
}

Srq::Srq(Arenas& arenas, std::uint32_t entries, std::uint32_t max_sge, Credits* credits)
    : arenas_(arenas),
      entries_(entries),
      max_sge_(max_sge),
      credits_(credits),
      ring_(new_ring(entries)),
      receives_(ring_.memory(), entries, max_sge, credits) {}

Arenas::Block Srq::new_ring(std::uint32_t entries) const {
  return arenas_.allocate(abi::receive_ring_shape(entries, max_sge_).bytes());
}

void Srq::move_to(Arenas::Block ring, std::uint32_t entries) {
  receives_ = {ring.memory(), entries, max_sge_, credits_};
  ring_ = std::move(ring);
  entries_ = entries;
}

QueuePair::QueuePair(Arenas& arenas, ibv_qp_type type, const ibv_qp_cap& capacity,
                     Credits* receive_credits)
    : arenas_(arenas), type_(type), capacity_(capacity) {
  if (capacity.max_send_wr > 0) {
    send_ring_ = arenas.allocate(abi::send_ring_shape(capacity, type).bytes());
    sends_.emplace(send_ring_.memory(), capacity, type);
  }
  if (capacity.max_recv_wr > 0) {
    receive_ring_ = arenas.allocate(abi::receive_ring_shape(capacity).bytes());
    receives_.emplace(receive_ring_.memory(), capacity.max_recv_wr, capacity.max_recv_sge,
                      receive_credits);
  }
}

void QueuePair::attach(const abi::CreateQueuePair::Reply& created) {
  created_ = created;
  if (arenas_.card_doorbell() == nullptr) doorbell_ = &arenas_.doorbell(created.core);
}

bool QueuePair::ring_card() {
  CardDoorbell& card = *arenas_.card_doorbell();
  if (sends_) card.ring(abi::RingKind::sends, created_.handle, send_ring());
  return card.must_wake();
}

}  // namespace spindrift::client
