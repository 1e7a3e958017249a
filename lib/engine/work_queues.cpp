#include "engine/work_queues.hpp"

#include <endian.h>

#include <cstring>

namespace spindrift::engine {
namespace {

using transport::WorkRequest;
using wire::Operation;

static_assert(sizeof(transport::Range) == sizeof(ibv_sge) &&
              offsetof(transport::Range, length) == offsetof(ibv_sge, length) &&
              offsetof(transport::Range, key) == offsetof(ibv_sge, lkey));

/// The fence stops the compiler from reading the shared memory again in place of the copy.
void copy_out(void* to, const std::byte* shared, std::size_t size) {
  std::memcpy(to, shared, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

Operation operation_of(std::uint8_t opcode) {
  switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM: return Operation::send;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return Operation::write;
    case IBV_WR_RDMA_READ: return Operation::read;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return Operation::compare_swap;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return Operation::fetch_add;
    default: return Operation::unknown;
  }
}

void read_ranges(WorkRequest& request, const std::byte* from, std::uint32_t count,
                 std::uint32_t most) {
  if (count > most) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
    return;
  }
  copy_out(request.ranges.data(), from, count * sizeof(ibv_sge));
  request.range_count = count;
  for (std::uint32_t index = 0; index < count; ++index) {
    request.length += request.ranges[index].length;
  }
}

}  // namespace

WorkQueues::WorkQueues(const queue::CreateQueuePair& request, std::byte* send_ring,
                       std::byte* receive_ring)
    : sends_(send_ring, queue::send_ring_shape(request.capacity)),
      receives_(receive_ring, queue::receive_ring_shape(request.capacity)),
      capacity_(request.capacity),
      signal_all_(request.signal_all != 0) {}

bool WorkQueues::take_send(WorkRequest& request) {
  const std::byte* slot = sends_.take();
  if (slot == nullptr) return false;
  queue::SendEntry entry;
  copy_out(&entry, slot, sizeof entry);

  request.id = entry.id;
  request.operation = operation_of(entry.opcode);
  request.has_immediate =
      entry.opcode == IBV_WR_SEND_WITH_IMM || entry.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  request.immediate = be32toh(entry.immediate);
  request.remote_address = entry.remote_address;
  request.rkey = entry.rkey;
  request.atomic = request.operation == Operation::compare_swap
                       ? transport::AtomicOperands{entry.swap, entry.compare_add}
                       : transport::AtomicOperands{entry.compare_add};
  request.signalled = signal_all_ || (entry.flags & IBV_SEND_SIGNALED) != 0;
  request.solicited = (entry.flags & IBV_SEND_SOLICITED) != 0 &&
                      (request.operation == Operation::send || request.has_immediate);
  request.fenced = (entry.flags & IBV_SEND_FENCE) != 0;
  request.is_inline = (entry.flags & IBV_SEND_INLINE) != 0;

  if (request.operation == Operation::unknown ||
      (request.is_inline &&
       (request.awaits_response() || entry.count > capacity_.max_inline_data))) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
  } else if (request.is_inline) {
    request.length = entry.count;
    copy_out(request.inline_data.data(), slot + sizeof entry, entry.count);
  } else {
    read_ranges(request, slot + sizeof entry, entry.count, capacity_.max_send_sge);
  }
  return true;
}

bool WorkQueues::take_receive(WorkRequest& request) {
  const std::byte* slot = receives_.take();
  if (slot == nullptr) return false;
  queue::ReceiveEntry entry;
  copy_out(&entry, slot, sizeof entry);
  request.id = entry.id;
  read_ranges(request, slot + sizeof entry, entry.count, capacity_.max_recv_sge);
  return true;
}

void WorkQueues::discard() {
  sends_.discard();
  receives_.discard();
}

void WorkQueues::publish_state(ibv_qp_state state) {
  sends_.notice().store(state);
  receives_.notice().store(state);
  // Either the application sees the error state, or the flush sees its receive.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

ibv_wc send_completion(const WorkRequest& request) {
  ibv_wc completion{};
  completion.wr_id = request.id;
  completion.status = request.status;
  completion.byte_len = static_cast<std::uint32_t>(request.length);
  switch (request.operation) {
    case Operation::write: completion.opcode = IBV_WC_RDMA_WRITE; break;
    case Operation::read: completion.opcode = IBV_WC_RDMA_READ; break;
    case Operation::compare_swap: completion.opcode = IBV_WC_COMP_SWAP; break;
    case Operation::fetch_add: completion.opcode = IBV_WC_FETCH_ADD; break;
    default: completion.opcode = IBV_WC_SEND; break;
  }
  return completion;
}

ibv_wc receive_completion(const WorkRequest& request) {
  ibv_wc completion{};
  completion.wr_id = request.id;
  completion.status = request.status;
  completion.byte_len = request.received;
  completion.opcode =
      request.operation == Operation::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  if (request.has_immediate) {
    completion.wc_flags = IBV_WC_WITH_IMM;
    completion.imm_data = htobe32(request.immediate);
  }
  return completion;
}

}  // namespace spindrift::engine
