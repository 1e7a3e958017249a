#include "engine/work_rings.hpp"

#include <endian.h>

#include <cassert>
#include <cstring>

#include "abi/salvage.hpp"

namespace spindrift::engine {
namespace {

using transport::LocalAction;
using transport::WorkRequest;
using wire::ImmediateKind;
using wire::Operation;

static_assert(sizeof(transport::Sge) == sizeof(ibv_sge) &&
              offsetof(transport::Sge, length) == offsetof(ibv_sge, length) &&
              offsetof(transport::Sge, key) == offsetof(ibv_sge, lkey));

/// The fence stops the compiler from reading the shared memory again in place of the copy.
void copy_out(void* to, const std::byte* shared, std::size_t size) {
  std::memcpy(to, shared, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

void read_opcode(WorkRequest& request, const abi::SendEntry& entry) {
  switch (entry.opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: request.operation = Operation::write; break;
    case IBV_WR_RDMA_READ: request.operation = Operation::read; break;
    case IBV_WR_ATOMIC_CMP_AND_SWP: request.operation = Operation::compare_swap; break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: request.operation = Operation::fetch_add; break;
    case IBV_WR_ATOMIC_WRITE: request.operation = Operation::atomic_write; break;
    case IBV_WR_BIND_MW: request.local = LocalAction::bind; break;
    case IBV_WR_LOCAL_INV: request.local = LocalAction::invalidate; break;
    case IBV_WR_SEND_WITH_INV: request.immediate_kind = ImmediateKind::invalidate; break;
    default: break;
  }
  request.immediate = entry.immediate;
  if (entry.opcode == IBV_WR_SEND_WITH_IMM || entry.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    request.immediate_kind = ImmediateKind::immediate;
    request.immediate = be32toh(entry.immediate);
  }
}

void read_operands(WorkRequest& request, const abi::SendEntry::Operands& operands,
                   ibv_qp_type type) {
  constexpr std::uint32_t number_mask = 0xffffff;
  if (request.local == LocalAction::bind) {
    const auto& [window, key, region, access, address, length] = operands.binding;
    request.binding = {window, key, region, access, address, length};
  } else if (abi::is_addressed(type)) {
    const auto& [route, qp, qkey] = operands.datagram;
    request.destination = {
        {route.gid}, route.flow_label, route.traffic_class, route.hop_limit, route.gid_index};
    request.remote_qp = wire::Qpn{qp & number_mask};
    request.qkey = qkey;
  } else {
    const auto& [address, rkey, srq, compare_add, swap] = operands.remote;
    request.remote_address = address;
    request.rkey = rkey;
    request.srq = wire::Srqn{srq & number_mask};
    request.atomic = request.operation == Operation::compare_swap
                         ? transport::AtomicOperands{swap, compare_add}
                         : transport::AtomicOperands{compare_add};
  }
}

ibv_wc_opcode completion_opcode(const WorkRequest& request) {
  if (request.local != LocalAction::none) {
    return request.local == LocalAction::bind ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
  }
  switch (request.operation) {
    case Operation::write: return IBV_WC_RDMA_WRITE;
    case Operation::read: return IBV_WC_RDMA_READ;
    case Operation::compare_swap: return IBV_WC_COMP_SWAP;
    case Operation::fetch_add: return IBV_WC_FETCH_ADD;
    case Operation::atomic_write: return IBV_WC_ATOMIC_WRITE;
    default: return IBV_WC_SEND;
  }
}

void read_sg_list(WorkRequest& request, const std::byte* from, std::uint32_t count,
                  std::uint32_t max_sge) {
  if (count > max_sge) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
    return;
  }
  request.num_sge = count;
  for (std::uint32_t index = 0; index < count; ++index) {
    copy_out(&request.sg_list[index], from + index * sizeof(ibv_sge), sizeof(ibv_sge));
    request.length += request.sg_list[index].length;
  }
}

}  // namespace

void WorkRing::publish_state(ibv_qp_state state) {
  ring_.notice().store(state);
  // Either the application sees the error state, or the flush sees its receive.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

SendRing::SendRing(std::byte* memory, const abi::CreateQueuePair& request)
    : WorkRing(memory, abi::send_ring_shape(request.capacity, request.qp_type())),
      max_inline_(request.capacity.max_inline_data & 0x7fffU),
      signal_all_(request.signal_all != 0),
      max_sge_(static_cast<std::uint8_t>(request.capacity.max_send_sge)),
      type_(request.qp_type()) {}

bool SendRing::take(WorkRequest& request) {
  const std::byte* slot = ring().take();
  if (slot == nullptr) return false;
  abi::SendEntry entry;
  copy_out(&entry, slot, sizeof entry);

  request.id = entry.id;
  read_opcode(request, entry);
  read_operands(request, entry.operands, type_);
  const std::byte* data = slot + abi::send_entry_size(type_);
  request.signalled = signal_all_ || (entry.flags & IBV_SEND_SIGNALED) != 0;
  request.solicited =
      (entry.flags & IBV_SEND_SOLICITED) != 0 &&
      (request.operation == Operation::send || request.immediate_kind == ImmediateKind::immediate);
  request.fenced = (entry.flags & IBV_SEND_FENCE) != 0;
  request.is_inline = (entry.flags & IBV_SEND_INLINE) != 0;

  const bool has_fitting_data =
      request.operation == Operation::atomic_write
          ? request.is_inline && entry.count == sizeof(std::uint64_t)
          : !request.is_inline || (!request.awaits_response() && entry.count <= max_inline_);
  if (!abi::takes(type_, entry.opcode) || !has_fitting_data) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
  } else if (request.is_inline) {
    request.length = entry.count;
    copy_out(request.inline_data.data(), data, entry.count);
  } else if (request.local == LocalAction::none) {
    read_sg_list(request, data, entry.count, max_sge_);
  }
  return true;
}

bool SrdSendSlots::take(SendRing& sends, WorkRequest& request) {
  const std::byte* slot = sends.ring().peek();
  if (slot == nullptr || !sends.take(request)) return false;
  request.slot = sends.ring().oldest() + static_cast<std::uint32_t>(holders_.size());
  holders_.push_back(&request);
  abi::SrdTarget target;
  copy_out(&target, slot + sizeof(abi::SendEntry), sizeof target);
  request.remote_address = target.address;
  request.rkey = target.rkey;
  return true;
}

void SrdSendSlots::retire(SendRing& sends, const WorkRequest& request) {
  assert(request.slot - sends.ring().oldest() < holders_.size());
  if (WorkRequest* first = holders_.front(); first != &request) {
    abi::stand_in(sends.ring(), request.slot, first->slot);
    holders_[request.slot - first->slot] = first;
    first->slot = request.slot;
  }
  holders_.pop_front();
  sends.release();
}

bool ReceiveRing::take(WorkRequest& request) {
  const std::byte* slot = ring().take();
  if (slot == nullptr) return false;
  abi::ReceiveEntry entry;
  copy_out(&entry, slot, sizeof entry);
  request.id = entry.id;
  read_sg_list(request, slot + sizeof entry, entry.count, max_sge_);
  return true;
}

ibv_wc send_completion(const WorkRequest& request) {
  ibv_wc completion{};
  completion.wr_id = request.id;
  completion.status = request.status;
  completion.byte_len = static_cast<std::uint32_t>(request.length);
  completion.opcode = completion_opcode(request);
  return completion;
}

ibv_wc receive_completion(const WorkRequest& request) {
  ibv_wc completion{};
  completion.wr_id = request.id;
  completion.status = request.status;
  completion.byte_len = request.received;
  completion.opcode =
      request.operation == Operation::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  if (request.immediate_kind == ImmediateKind::immediate) {
    completion.wc_flags = IBV_WC_WITH_IMM;
    completion.imm_data = htobe32(request.immediate);
  } else if (request.immediate_kind == ImmediateKind::invalidate) {
    completion.wc_flags = IBV_WC_WITH_INV;
    completion.invalidated_rkey = request.immediate;
  }
  completion.src_qp = static_cast<std::uint32_t>(request.remote_qp);
  if (request.ip_header_size > 0) {
    completion.wc_flags |= IBV_WC_GRH;
    // RoCE has no service level. ConnectX gives the kind of IP header here, and UCX relies on it.
    completion.sl = request.ip_header_size < transport::grh_size ? 2 : 1;
  }
  return completion;
}

}  // namespace spindrift::engine
