#include "provider/verbs/ucx_flush.hpp"

#include <atomic>

#include "provider/shim/hidden.hpp"
#include "provider/verbs/queue_pair.hpp"

namespace spindrift::verbs {

bool is_posted_by_ucx(const void* caller) {
  // Looking an address up takes longer than the READ does.
  static constinit std::atomic<const void*> known{nullptr};
  if (known.load(std::memory_order_relaxed) == caller) return true;
  if (!shim::is_in_library(caller, "libuct_ib")) return false;
  known.store(caller, std::memory_order_relaxed);
  return true;
}

int post_ucx_flush(ibv_qp* qp, ibv_send_wr& flush, ibv_send_wr** refused) {
  ibv_send_wr empty = flush;
  empty.num_sge = 0;
  const int error = QueuePair::of(qp).post(&empty, nullptr);
  if (error != 0 && refused != nullptr) *refused = &flush;
  return error;
}

}  // namespace spindrift::verbs
