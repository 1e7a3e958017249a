// These are the engine's ends of the rings that bring work requests.
//
// The application can rewrite an entry at any moment, so each byte is copied out once and only the
// copy is looked at. A malformed entry becomes a request that completes with an error.
#pragma once

#include "abi/entries.hpp"
#include "abi/requests.hpp"
#include "base/allocation.hpp"
#include "base/ring_deque.hpp"
#include "transport/work_request.hpp"

namespace spindrift::engine {

class WorkRing {
 public:
  WorkRing(std::byte* memory, abi::RingShape shape) : ring_(memory, shape) {}

  /// Hands back the oldest slot.
  void release() { ring_.release(1); }
  abi::Origin oldest() const {
    const auto index = static_cast<std::uint16_t>(ring_.oldest());
    return {index, index};
  }
  std::size_t bytes() const { return ring_.shape().bytes(); }
  void discard() { ring_.discard(); }
  /// Tells the application which posts are in order, and whether receives need a doorbell.
  void publish_state(ibv_qp_state state);
  const abi::RingConsumer& ring() const { return ring_; }

 protected:
  abi::RingConsumer& ring() { return ring_; }

 private:
  // The ring lends its padding to both kinds, since every byte of an idle queue pair counts.
  [[no_unique_address]] abi::RingConsumer ring_;
};

class SendRing : public WorkRing {
 public:
  SendRing(std::byte* memory, const abi::CreateQueuePair& request);

  bool has_any() { return ring().has_any(); }
  bool take(transport::WorkRequest& request);

 private:
  friend class SrdSendSlots;

  std::uint16_t max_inline_ : 15;
  bool signal_all_ : 1;
  std::uint8_t max_sge_;
  ibv_qp_type type_ : 8;
};

/// SRD's requests complete in any order, but a ring hands its slots back oldest first. So this
/// tracks which request's id each taken slot holds, and moves the oldest id into a finished slot.
class SrdSendSlots {
 public:
  /// Returns whether take() now needs no memory.
  bool make_room(std::uint64_t& failures) { return spindrift::make_room(holders_, 1, failures); }
  bool take(SendRing& sends, transport::WorkRequest& request);
  static abi::Origin origin_of(const SendRing& sends, const transport::WorkRequest& request) {
    abi::Origin origin = sends.oldest();
    origin.slot = static_cast<std::uint16_t>(request.slot);
    return origin;
  }
  /// Hands one slot back for a request that has completed.
  void retire(SendRing& sends, const transport::WorkRequest& request);

 private:
  RingDeque<transport::WorkRequest*> holders_;
};

class ReceiveRing : public WorkRing {
 public:
  ReceiveRing(std::byte* memory, std::uint32_t entries, std::uint32_t max_sge)
      : WorkRing(memory, abi::receive_ring_shape(entries, max_sge)), max_sge_(max_sge) {}

  bool take(transport::WorkRequest& request);
  std::uint32_t waiting() { return ring().waiting(); }
  std::uint32_t capacity() const { return ring().shape().capacity; }
  std::uint32_t max_sge() const { return max_sge_; }
  /// Returns false if the waiting receives do not fit.
  bool move_to(std::byte* memory, std::uint32_t entries) {
    return ring().move_to(memory, abi::receive_ring_shape(entries, max_sge_));
  }

 private:
  std::uint32_t max_sge_;
};

ibv_wc send_completion(const transport::WorkRequest& request);
ibv_wc receive_completion(const transport::WorkRequest& request);

}  // namespace spindrift::engine
