// Posting touches only shared memory, unless the engine is asleep.
#pragma once

#include "client/objects.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/credit_index.hpp"
#include "provider/verbs/objects.hpp"

namespace spindrift::verbs {

class QueuePair : public Object<ibv_qp_ex, QueuePair, ibv_qp> {
 public:
  static constexpr const char* noun = "queue pair";

  /// `wanted` has been checked, and is null or zero in what its type does not have.
  QueuePair(ibv_context* context, const ibv_qp_init_attr_ex& wanted);
  /// Makes another handle on an XRC receiver.
  QueuePair(ibv_context* context, const ibv_qp_open_attr& wanted);

  const ibv_qp_init_attr& created_with() const { return created_with_; }

  int post(ibv_send_wr* list, ibv_send_wr** refused);
  int post(ibv_recv_wr* list, ibv_recv_wr** refused);

  /// The send queue is the caller's alone until the batch is completed or aborted.
  client::SendQueue& start_batch();
  client::SendQueue& batch() { return *qp_.sends(); }
  int complete_batch();
  void abort_batch();

  /// Forgets its requests and their completions.
  void on_reset();

  /// Ends it in the engine, and waits until its events have been acknowledged.
  void close();

 private:
  void fill_in(ibv_context* context, ibv_pd* pd);
  void hold_slots();
  int finish(client::Posted posted);

  ibv_qp_init_attr created_with_{};
  Dependents::Hold domain_;
  client::Credits send_credits_;
  client::Credits receive_credits_;
  OptionalMutex send_mutex_;
  client::QueuePair qp_;  // It keeps its own handle, since the application can write to ours.
  OptionalMutex receive_mutex_;
  std::shared_ptr<client::Credits> shared_credits_;
  CreditIndex::Entry in_send_cq_;
  CreditIndex::Entry in_receive_cq_;  // It is unused if both are one queue.
  DeadEngineFlusher::QueuePair recovery_;
};

/// Gives it the functions behind ibv_wr_*.
void add_batch_functions(ibv_qp_ex& qp);

}  // namespace spindrift::verbs
