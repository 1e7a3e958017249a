#include "queue/client_queues.hpp"

#include <cerrno>
#include <cstring>
#include <span>

#include "base/limits.hpp"

namespace spindrift::queue {
namespace {

ibv_qp_state state_of(const Ring& ring) {
  return static_cast<ibv_qp_state>(ring.notice().load(std::memory_order_relaxed));
}

/// Adds requests until one is refused, and publishes those before it.
template <class Request>
Posted post_list(RingProducer& ring, Request* list, Request** refused, auto&& add) {
  Posted posted;
  for (; list != nullptr && posted.error == 0; list = list->next) {
    posted.error = add(*list);
    if (posted.error == 0) {
      posted.needs_doorbell = true;
    } else if (refused != nullptr) {
      *refused = list;
    }
  }
  if (posted.needs_doorbell) ring.publish();
  return posted;
}

void copy_ranges(std::byte* to, std::span<const ibv_sge> ranges) {
  if (!ranges.empty()) std::memcpy(to, ranges.data(), ranges.size_bytes());
}

void gather(std::byte* to, std::span<const ibv_sge> ranges) {
  for (const ibv_sge& range : ranges) {
    if (range.length > 0) std::memcpy(to, reinterpret_cast<const void*>(range.addr), range.length);
    to += range.length;
  }
}

}  // namespace

bool is_within_limits(const ibv_qp_cap& capacity) {
  return std::max(capacity.max_send_wr, capacity.max_recv_wr) <= limits::work_queue_depth &&
         std::max(capacity.max_send_sge, capacity.max_recv_sge) <= limits::scatter_entries &&
         capacity.max_inline_data <= limits::inline_size;
}

Posted SendQueue::post(ibv_send_wr* list, ibv_send_wr** refused) {
  const bool is_ready = state_of(ring_) >= IBV_QPS_RTS;
  return post_list(ring_, list, refused,
                   [&](const ibv_send_wr& request) { return is_ready ? add(request) : EINVAL; });
}

int SendQueue::add(const ibv_send_wr& request) {
  if (static_cast<std::uint32_t>(request.num_sge) > capacity_.max_send_sge) return EINVAL;
  const std::span<const ibv_sge> ranges{request.sg_list, static_cast<std::size_t>(request.num_sge)};
  SendEntry entry{.id = request.wr_id,
                  .opcode = static_cast<std::uint8_t>(request.opcode),
                  .flags = static_cast<std::uint8_t>(request.send_flags),
                  .count = static_cast<std::uint16_t>(ranges.size()),
                  .immediate = request.imm_data,
                  .remote_address = request.wr.rdma.remote_addr,
                  .rkey = request.wr.rdma.rkey};
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      entry.rkey = request.wr.atomic.rkey;
      entry.compare_add = request.wr.atomic.compare_add;
      entry.swap = request.wr.atomic.swap;
      [[fallthrough]];
    case IBV_WR_RDMA_READ:
      entry.flags &= static_cast<std::uint8_t>(~IBV_SEND_INLINE);  // nothing goes out to be inlined
      break;
    default: return EOPNOTSUPP;
  }
  const bool is_inline = (entry.flags & IBV_SEND_INLINE) != 0;
  if (is_inline) {
    std::uint64_t length = 0;
    for (const ibv_sge& range : ranges) length += range.length;
    if (length > capacity_.max_inline_data) return EINVAL;
    entry.count = static_cast<std::uint16_t>(length);
  }
  std::byte* slot = ring_.claim();
  if (slot == nullptr) return ENOMEM;
  std::memcpy(slot, &entry, sizeof entry);
  (is_inline ? gather : copy_ranges)(slot + sizeof entry, ranges);
  return 0;
}

Posted ReceiveQueue::post(ibv_recv_wr* list, ibv_recv_wr** refused) {
  const bool is_ready = state_of(ring_) != IBV_QPS_RESET;
  Posted posted = post_list(ring_, list, refused, [&](const ibv_recv_wr& request) {
    return is_ready ? add(request) : EINVAL;
  });
  // The engine looks for a receive when a message comes, and needs telling only to flush it.
  posted.needs_doorbell &= state_of(ring_) == IBV_QPS_ERR;
  return posted;
}

int ReceiveQueue::add(const ibv_recv_wr& request) {
  const ReceiveEntry entry{request.wr_id, static_cast<std::uint32_t>(request.num_sge)};
  if (entry.count > most_ranges_) return EINVAL;
  std::byte* slot = ring_.claim();
  if (slot == nullptr) return ENOMEM;
  std::memcpy(slot, &entry, sizeof entry);
  copy_ranges(slot + sizeof entry, {request.sg_list, entry.count});
  return 0;
}

int CompletionPoller::poll(int most, ibv_wc* completions) {
  int count = 0;
  for (; count < most; ++count) {
    const std::byte* slot = ring_.take();
    if (slot == nullptr) break;
    std::memcpy(&completions[count], slot, sizeof(ibv_wc));
  }
  if (count > 0) ring_.release(static_cast<std::uint32_t>(count));
  return count;
}

void CompletionPoller::arm(bool solicited_only) {
  ring_.notice().fetch_or(solicited_only ? for_solicited : for_any);
  // Either the engine sees this, or the caller's next poll sees the engine's completion.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace spindrift::queue
