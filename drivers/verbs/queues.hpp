// Completion queues and queue pairs. Posting and polling touch only shared memory, unless the
// engine is asleep.
#pragma once

#include <infiniband/verbs.h>

#include <mutex>

#include "queue/client_queues.hpp"
#include "verbs/abi.hpp"
#include "verbs/context.hpp"

namespace spindrift::verbs {

class CompletionQueue : Pinned {
 public:
  CompletionQueue(Context& context, std::uint32_t entries, const ibv_comp_channel* channel);

  static CompletionQueue& of(ibv_cq* exposed) { return decltype(exposed_)::behind(exposed); }
  ibv_cq* exposed() { return &exposed_.fields; }

  int poll(int most, ibv_wc* completions);
  void arm(bool solicited_only) { poller_.arm(solicited_only); }
  /// Ends it in the engine, and waits until its events have been acknowledged.
  void close();

 private:
  Exposed<ibv_cq, CompletionQueue> exposed_{*this};
  Context& context_;
  Arenas::Block ring_;
  std::mutex mutex_;
  queue::CompletionPoller poller_;
};

class QueuePair : Pinned {
 public:
  /// The capacities in `wanted` must be within the limits, and are raised to the real ones.
  QueuePair(ibv_pd& domain, ibv_qp_init_attr& wanted);

  static QueuePair& of(ibv_qp* exposed) { return decltype(exposed_)::behind(exposed); }
  ibv_qp* exposed() { return &exposed_.fields; }

  int post(ibv_send_wr* list, ibv_send_wr** refused);
  int post(ibv_recv_wr* list, ibv_recv_wr** refused);
  void modify(const ibv_qp_attr& change, int mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& created_with);
  /// Ends it in the engine, and waits until its events have been acknowledged.
  void close();

 private:
  int finish(queue::Posted posted);

  Exposed<ibv_qp, QueuePair> exposed_{*this};
  Context& context_;
  ibv_qp_init_attr created_with_;
  Arenas::Block send_ring_;
  Arenas::Block receive_ring_;
  std::mutex send_mutex_;
  queue::SendQueue sends_;
  std::mutex receive_mutex_;
  queue::ReceiveQueue receives_;
};

}  // namespace spindrift::verbs
