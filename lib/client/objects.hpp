// These are the client's halves of the objects that have rings: the memory, the ends, and the
// requests that tell the engine where they are.
//
// A constructor only allocates. create() then asks the engine, so an owner can first do all else
// that may fail. The owner also has the engine destroy the object, and serialises the use of each
// end.
#pragma once

#include <optional>

#include "client/arenas.hpp"
#include "client/caller.hpp"
#include "client/queues.hpp"

namespace spindrift::client {

class CompletionQueue {
 public:
  CompletionQueue(Arenas& arenas, std::uint32_t entries, std::size_t cores);

  /// The request's ring and size are filled in here.
  void create(Caller auto& engine, abi::CreateCompletionQueue request = {}) {
    request.ring = rings_.place();
    request.entries = entries_;
    handle_ = engine.call(request).handle;
  }

  /// Takes over the rings of `fresh`, into which the engine moves the waiting completions.
  void resize(Caller auto& engine, CompletionQueue fresh) {
    abi::RingConsumer& old = poller_.first_ring();
    if (is_on_card_) fresh.poller_.first_ring().follow(old);
    engine.call(
        abi::ResizeCompletionQueue{fresh.rings_.place(), handle_, fresh.entries_, old.oldest()});
    if (is_on_card_) fresh.poller_.first_ring().take_over(old);
    fresh.handle_ = handle_;
    *this = std::move(fresh);
  }

  abi::Handle handle() const { return handle_; }
  std::uint32_t capacity() const { return abi::completion_ring_shape(entries_).capacity; }
  std::byte* memory() const { return rings_.memory(); }
  CompletionPoller& poller() { return poller_; }
  /// A client with a thread on each core polls with one of these for each, in place of poller().
  CompletionPoller poller_for(std::size_t core) const;

 private:
  Arenas::Block rings_;
  CompletionPoller poller_;
  std::uint32_t entries_;
  abi::Handle handle_ = abi::no_handle;
  bool is_on_card_;
};

class Srq {
 public:
  Srq(Arenas& arenas, std::uint32_t entries, std::uint32_t max_sge, Credits* credits = nullptr);

  /// The request's ring and sizes are filled in here.
  void create(Caller auto& engine, abi::CreateSrq request) {
    request.ring = ring_.place();
    request.entries = entries_;
    request.max_sge = max_sge_;
    created_ = engine.call(request);
  }

  /// This is ibv_modify_srq. A new size must be within the limits.
  void modify(Caller auto& engine, const ibv_srq_attr& change, int mask) {
    const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
    Arenas::Block ring = resizes ? new_ring(change.max_wr) : Arenas::Block{};
    engine.call(abi::ModifySrq{ring.place(), created_.handle, mask, resizes ? change.max_wr : 0,
                               (mask & IBV_SRQ_LIMIT) != 0 ? change.srq_limit : 0});
    if (resizes) move_to(std::move(ring), change.max_wr);
  }

  abi::Handle handle() const { return created_.handle; }
  /// Only a queue of XRC has a number other than 0.
  std::uint32_t number() const { return created_.number; }
  std::uint32_t max_sge() const { return max_sge_; }
  /// This is ibv_post_srq_recv. The engine looks when a message comes, so it is never woken.
  int post(ibv_recv_wr* list, ibv_recv_wr** refused = nullptr) {
    const Posted posted = receives_.post(list, refused);
    if (CardDoorbell* card = arenas_.card_doorbell(); card != nullptr && posted.has_posted)
      card->ring(abi::RingKind::shared_receives, created_.handle, ring_.memory());
    return posted.error;
  }

 private:
  Arenas::Block new_ring(std::uint32_t entries) const;
  void move_to(Arenas::Block ring, std::uint32_t entries);

  Arenas& arenas_;
  std::uint32_t entries_;
  std::uint32_t max_sge_;
  Credits* credits_;
  Arenas::Block ring_;
  ReceiveQueue receives_;
  abi::CreateSrq::Reply created_;
};

class QueuePair : NonMovable {
 public:
  /// A work queue whose capacity is 0 gets no ring.
  QueuePair(Arenas& arenas, ibv_qp_type type, const ibv_qp_cap& capacity,
            Credits* receive_credits = nullptr);

  /// The request's rings, type and capacity are filled in here.
  void create(Caller auto& engine, abi::CreateQueuePair request) {
    request.send_ring = send_ring_.place();
    request.receive_ring = receive_ring_.place();
    request.type = type_;
    request.capacity = capacity_;
    attach(engine.call(request));
  }
  /// In place of create(), this makes it another handle on an XRC receiver.
  void open(Caller auto& engine, const abi::OpenQueuePair& request) {
    attach(engine.call(request));
  }

  const abi::CreateQueuePair::Reply& created() const { return created_; }
  ibv_qp_type type() const { return type_; }
  std::byte* send_ring() const { return send_ring_.memory(); }
  std::byte* receive_ring() const { return receive_ring_.memory(); }

  // The provider posts in two steps, because it unlocks between them and may have to wake a core.
  std::optional<SendQueue>& sends() { return sends_; }
  std::optional<ReceiveQueue>& receives() { return receives_; }
  /// Returns whether the queue pair's core has to be woken.
  bool ring_doorbell() {
    if (doorbell_ != nullptr) [[likely]]
      return doorbell_->ring(created_.handle);
    return ring_card();
  }
  /// Call it after posting receives, before ring_doorbell(). Only a card needs to hear of them.
  void announce_receives(const Posted& posted) {
    if (doorbell_ == nullptr && posted.has_posted) [[unlikely]]
      arenas_.card_doorbell()->ring(abi::RingKind::receives, created_.handle, receive_ring());
  }

  // These take both steps, and return an errno.
  int post(ibv_send_wr* list) { return announce(sends_->post(list, nullptr)); }
  int post_to(const abi::SendEntry::Datagram& destination, ibv_send_wr* list) {
    return announce(sends_->post_to(destination, list));
  }
  int post(ibv_recv_wr* list) {
    const Posted posted = receives_->post(list, nullptr);
    announce_receives(posted);
    return announce(posted);
  }

 private:
  void attach(const abi::CreateQueuePair::Reply& created);
  bool ring_card();
  int announce(Posted posted) {
    if (posted.needs_doorbell && ring_doorbell()) arenas_.wake_engine();
    return posted.error;
  }

  // What a post reads comes first.
  abi::Doorbell* doorbell_ = nullptr;  // It is null if the engine is on a card.
  abi::CreateQueuePair::Reply created_;
  std::optional<SendQueue> sends_;
  std::optional<ReceiveQueue> receives_;
  Arenas& arenas_;
  ibv_qp_type type_;
  ibv_qp_cap capacity_;
  Arenas::Block send_ring_;
  Arenas::Block receive_ring_;
};

}  // namespace spindrift::client
