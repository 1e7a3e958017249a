// From 1.14 on, UCX learns that its WRITEs have reached memory by reading after them, from a region
// that it registers only on ConnectX. On other devices it reads all the same, with the key that
// stands for none, and its queue pair fails. A READ of no bytes tells it as much and needs no key,
// so that is sent instead, and the peer checks keys as ever.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::verbs {

/// `caller` is the code that posted the request.
bool is_posted_by_ucx(const void* caller);

inline bool is_ucx_flush(const ibv_send_wr* list, const void* caller) {
  constexpr std::uint32_t no_flush_key = 0xff;
  return list != nullptr && list->opcode == IBV_WR_RDMA_READ &&
         list->wr.rdma.rkey == no_flush_key && list->wr.rdma.remote_addr == 0 &&
         list->next == nullptr && is_posted_by_ucx(caller);
}

[[gnu::cold]] int post_ucx_flush(ibv_qp* qp, ibv_send_wr& flush, ibv_send_wr** refused);

}  // namespace spindrift::verbs
