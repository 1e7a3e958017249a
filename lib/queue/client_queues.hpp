// The application's ends of the rings. Callers serialise the use of each.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>

#include "queue/entries.hpp"
#include "queue/ring.hpp"

namespace spindrift::queue {

bool is_within_limits(const ibv_qp_cap& capacity);

struct Posted {
  int error = 0;
  bool needs_doorbell = false;
};

class SendQueue {
 public:
  SendQueue(std::byte* memory, const ibv_qp_cap& capacity)
      : ring_(memory, send_ring_shape(capacity)), capacity_(capacity) {}

  /// As ibv_post_send.
  Posted post(ibv_send_wr* list, ibv_send_wr** refused);

 private:
  int add(const ibv_send_wr& request);

  RingProducer ring_;
  ibv_qp_cap capacity_;
};

class ReceiveQueue {
 public:
  ReceiveQueue(std::byte* memory, const ibv_qp_cap& capacity)
      : ring_(memory, receive_ring_shape(capacity)), most_ranges_(capacity.max_recv_sge) {}

  /// As ibv_post_recv.
  Posted post(ibv_recv_wr* list, ibv_recv_wr** refused);

 private:
  int add(const ibv_recv_wr& request);

  RingProducer ring_;
  std::uint32_t most_ranges_;
};

class CompletionPoller {
 public:
  CompletionPoller(std::byte* memory, std::uint32_t entries)
      : ring_(memory, completion_ring_shape(entries)) {}

  /// As ibv_poll_cq.
  int poll(int most, ibv_wc* completions);
  void arm(bool solicited_only);

 private:
  RingConsumer ring_;
};

}  // namespace spindrift::queue
