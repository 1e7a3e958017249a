// The engine's ends of a queue pair's two rings.
//
// The application can rewrite an entry at any moment, so each byte is copied out once and only the
// copy is looked at. A malformed entry becomes a request that completes with an error.
#pragma once

#include "queue/entries.hpp"
#include "queue/requests.hpp"
#include "transport/work_request.hpp"

namespace spindrift::engine {

class WorkQueues {
 public:
  WorkQueues(const queue::CreateQueuePair& request, std::byte* send_ring, std::byte* receive_ring);

  bool take_send(transport::WorkRequest& request);
  bool take_receive(transport::WorkRequest& request);
  void release_send() { sends_.release(1); }
  void release_receive() { receives_.release(1); }
  void discard();
  /// Tells the application which posts are in order, and whether receives need a doorbell.
  void publish_state(ibv_qp_state state);

 private:
  queue::RingConsumer sends_;
  queue::RingConsumer receives_;
  ibv_qp_cap capacity_;
  bool signal_all_;
};

ibv_wc send_completion(const transport::WorkRequest& request);
ibv_wc receive_completion(const transport::WorkRequest& request);

}  // namespace spindrift::engine
