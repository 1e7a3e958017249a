// ibv_wr_*: each call writes straight into the send ring.
#include "provider/verbs/queue_pair.hpp"

namespace spindrift::verbs {
namespace {

client::SendQueue& batch_of(ibv_qp_ex* qp) { return QueuePair::of(qp).batch(); }

abi::SendEntry& add(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t immediate = 0) {
  client::SendQueue& batch = batch_of(qp);
  batch.add(qp->wr_id, opcode, qp->wr_flags);
  batch.latest().immediate = immediate;
  return batch.latest();
}

template <ibv_wr_opcode Opcode>
void add_with(ibv_qp_ex* qp, std::uint32_t immediate) {
  add(qp, Opcode, immediate);
}

template <ibv_wr_opcode Opcode>
void add_remote(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address) {
  add(qp, Opcode);
  batch_of(qp).set_remote(address, rkey);
}

void add_requests(ibv_qp_ex& to) {
  to.wr_send = [](ibv_qp_ex* qp) { add(qp, IBV_WR_SEND); };
  to.wr_send_imm = add_with<IBV_WR_SEND_WITH_IMM>;
  to.wr_send_inv = add_with<IBV_WR_SEND_WITH_INV>;
  to.wr_local_inv = add_with<IBV_WR_LOCAL_INV>;
  to.wr_rdma_read = add_remote<IBV_WR_RDMA_READ>;
  to.wr_rdma_write = add_remote<IBV_WR_RDMA_WRITE>;
  to.wr_rdma_write_imm = [](ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                            std::uint32_t immediate) {
    add(qp, IBV_WR_RDMA_WRITE_WITH_IMM, immediate);
    batch_of(qp).set_remote(address, rkey);
  };
  to.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                            std::uint64_t compare, std::uint64_t swap) {
    add(qp, IBV_WR_ATOMIC_CMP_AND_SWP).operands.remote = {address, rkey, 0, compare, swap};
  };
  to.wr_atomic_fetch_add = [](ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                              std::uint64_t addend) {
    add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).operands.remote = {address, rkey, 0, addend, 0};
  };
  to.wr_atomic_write = [](ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                          const void* value) {
    add_remote<IBV_WR_ATOMIC_WRITE>(qp, rkey, address);
    batch_of(qp).append_inline(value, sizeof(std::uint64_t));
  };
  to.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* mw, std::uint32_t rkey, const ibv_mw_bind_info* info) {
    if (!batch_of(qp).check_window(mw)) return;
    add(qp, IBV_WR_BIND_MW);
    batch_of(qp).set_binding(*mw, rkey, *info);
  };
  to.wr_send_tso = [](ibv_qp_ex* qp, void* /*header*/, std::uint16_t /*size*/,
                      std::uint16_t /*mss*/) { add(qp, IBV_WR_TSO); };
}

void add_setters(ibv_qp_ex& to) {
  to.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, std::uint32_t number, std::uint32_t qkey) {
    batch_of(qp).set_destination(ah, number, qkey);
  };
  to.wr_set_xrc_srqn = [](ibv_qp_ex* qp, std::uint32_t number) {
    abi::SendEntry& latest = batch_of(qp).latest();
    if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND && latest.opcode != IBV_WR_BIND_MW)
      latest.operands.remote.srq = number;
  };
  to.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t lkey, std::uint64_t address,
                     std::uint32_t length) {
    batch_of(qp).set_sg_list(std::array{ibv_sge{address, length, lkey}});
  };
  to.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* ranges) {
    batch_of(qp).set_sg_list({ranges, count});
  };
  to.wr_set_inline_data = [](ibv_qp_ex* qp, void* bytes, std::size_t size) {
    batch_of(qp).append_inline(bytes, size);
  };
  to.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* pieces) {
    for (const ibv_data_buf& piece : std::span{pieces, count}) {
      batch_of(qp).append_inline(piece.addr, piece.length);
    }
  };
}

}  // namespace

void add_batch_functions(ibv_qp_ex& qp) {
  qp.wr_start = [](ibv_qp_ex* started) { QueuePair::of(started).start_batch(); };
  qp.wr_complete = [](ibv_qp_ex* completed) { return QueuePair::of(completed).complete_batch(); };
  qp.wr_abort = [](ibv_qp_ex* aborted) { QueuePair::of(aborted).abort_batch(); };
  add_requests(qp);
  add_setters(qp);
}

}  // namespace spindrift::verbs
