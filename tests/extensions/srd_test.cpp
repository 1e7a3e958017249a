// SRD through libibverbs and the installed header, as an application uses it.
#include <arpa/inet.h>

#include "extensions/srd_end.hpp"

namespace verbs_test {
namespace {

/// `a` starts with a pattern in its buffer.
struct SrdEnds {
  explicit SrdEnds(std::size_t size = 64 << 10, std::uint32_t flags = 0)
      : a(End::Role::first, size),
        b(End::Role::second, size, flags),
        route(a.create_ah(b.address().gid)) {
    std::ranges::copy(pattern(size), a.bytes.begin());
  }

  /// From `a`, between the starts of both buffers.
  void post(ibv_wr_opcode opcode, std::size_t length) const {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp.get());
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    switch (opcode) {
      case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, peer.rkey, peer.buffer); break;
      case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, peer.rkey, peer.buffer); break;
      case IBV_WR_SEND: ibv_wr_send(qp); break;
      default: ibv_wr_rdma_write_imm(qp, peer.rkey, peer.buffer, htonl(42));
    }
    ibv_wr_set_ud_addr(qp, route.get(), peer.qpn, peer_qkey);
    ibv_wr_set_sge(qp, a.region->lkey, a.range(0, 0).addr, static_cast<std::uint32_t>(length));
    REQUIRE(ibv_wr_complete(qp) == 0);
  }
  ibv_wc_status perform(ibv_wr_opcode opcode, std::size_t length) const {
    post(opcode, length);
    return a.sent().status;
  }

  SrdEnd a;
  SrdEnd b;
  Ah route;
  Address peer = b.address();
  std::uint32_t peer_qkey = qkey;
};

TEST_CASE("SRD writes and reads any size, and an immediate follows its whole message", "[srd]") {
  const std::size_t size = GENERATE(1, 4096, 4097, 65537, 20'000'003);
  SrdEnds ends{size};
  ends.b.receive({});
  ends.post(IBV_WR_RDMA_WRITE_WITH_IMM, size);
  const ibv_wc received = ends.b.received();
  CHECK((ends.b.bytes == ends.a.bytes));
  CHECK(received.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  CHECK(received.byte_len == size);
  CHECK(ntohl(received.imm_data) == 42);
  CHECK(received.src_qp == ends.a.qp->qp_num);
  CHECK(ends.a.sent().status == IBV_WC_SUCCESS);

  std::ranges::fill(ends.a.bytes, 0);
  CHECK(ends.perform(IBV_WR_RDMA_READ, size) == IBV_WC_SUCCESS);
  CHECK((ends.a.bytes == pattern(size)));
}

TEST_CASE("ibv_post_send takes SRD's SENDs, and refuses what it has no room to address", "[srd]") {
  const SrdEnds ends;
  const auto request = [&](ibv_wr_opcode opcode) {
    return Request{.opcode = opcode,
                   .ranges = {ends.a.range(0, 100)},
                   .remote = ends.peer.qpn,
                   .rkey = qkey,
                   .ah = ends.route.get()};
  };
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
                                     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    CHECK(ends.a.try_post(request(opcode)) == EINVAL);
  }
  ends.b.receive({ends.b.range(0, 100)});
  CHECK(ends.a.perform(request(IBV_WR_SEND)) == IBV_WC_SUCCESS);
  CHECK((ends.b.received().wc_flags & IBV_WC_GRH) == 0);
  CHECK(std::ranges::equal(std::span{ends.b.bytes}.first(100), pattern(100)));
}

TEST_CASE("with a GRH, an SRD receiver can answer a stranger", "[srd]") {
  SrdEnds ends{8192, SPINDRIFT_DV_SRD_WITH_GRH};
  ends.b.receive({ends.b.range(0, 10), ends.b.range(10, 1000)});
  CHECK(ends.perform(IBV_WR_SEND, 100) == IBV_WC_SUCCESS);
  ibv_wc received = ends.b.received();
  CHECK(received.byte_len == grh_size + 100);
  CHECK(std::ranges::equal(std::span{ends.b.bytes}.subspan(grh_size, 100), pattern(100)));
  const Ah back{made(ibv_create_ah_from_wc(ends.b.domain.get(), &received,
                                           reinterpret_cast<ibv_grh*>(ends.b.bytes.data()), 1))};
  ends.a.receive({ends.a.range(0, 8)});
  CHECK(ends.b.perform({.ranges = {ends.b.range(0, 8)},
                        .remote = received.src_qp,
                        .rkey = qkey,
                        .ah = back.get()}) == IBV_WC_SUCCESS);
  CHECK(ends.a.received().byte_len == 8);
}

TEST_CASE("each SRD error has its status, and stops neither queue pair", "[srd]") {
  SrdEnds ends;
  ends.a.renew(0, 2);
  CHECK(ends.perform(IBV_WR_SEND, 4097) == IBV_WC_LOC_LEN_ERR);
  CHECK(ends.perform(IBV_WR_RDMA_WRITE, ends.a.bytes.size() + 1) == IBV_WC_LOC_PROT_ERR);
  CHECK(ends.perform(IBV_WR_SEND, 100) == IBV_WC_RNR_RETRY_EXC_ERR);
  ends.b.receive({ends.b.range(0, 99)});
  CHECK(ends.perform(IBV_WR_SEND, 100) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(ends.b.received().status == IBV_WC_LOC_LEN_ERR);
  ends.b.receive({{ends.peer.buffer, 100, ~ends.peer.rkey}});
  CHECK(ends.perform(IBV_WR_SEND, 100) == IBV_WC_REM_OP_ERR);
  CHECK(ends.b.received().status == IBV_WC_LOC_PROT_ERR);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    const auto with_other = [&](auto& field, std::uint32_t bit) {
      field ^= bit;
      const ibv_wc_status status = ends.perform(opcode, ends.a.bytes.size());
      field ^= bit;
      return status;
    };
    CHECK(with_other(ends.peer.rkey, 0x100) == IBV_WC_REM_ACCESS_ERR);
    CHECK(with_other(ends.peer.buffer, 1) == IBV_WC_REM_ACCESS_ERR);
    CHECK(with_other(ends.peer.qpn, 0x100) == IBV_WC_REM_INV_RD_REQ_ERR);
    CHECK(with_other(ends.peer_qkey, 1) == IBV_WC_REM_INV_RD_REQ_ERR);
  }
  CHECK(is_blank(ends.b.bytes));
  CHECK(ends.perform(IBV_WR_RDMA_WRITE, ends.a.bytes.size()) == IBV_WC_SUCCESS);
  CHECK((ends.b.bytes == pattern(ends.b.bytes.size())));
}

TEST_CASE("SRD shares a receive queue, is flushed, and works again after a reset", "[srd]") {
  SrdEnds ends;
  ibv_srq_init_attr shared{nullptr, {8, 1, 0}};
  ends.b.srq.reset(made(ibv_create_srq(ends.b.domain.get(), &shared)));
  ends.b.renew(0);
  ends.peer = ends.b.address();
  ends.post(IBV_WR_SEND, 100);
  CHECK(ends.a.move_to(IBV_QPS_SQD) == EINVAL);
  REQUIRE(ends.a.move_to(IBV_QPS_ERR) == 0);
  CHECK(ends.a.sent().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(ends.perform(IBV_WR_RDMA_WRITE, 1) == IBV_WC_WR_FLUSH_ERR);

  REQUIRE(ends.a.move_to(IBV_QPS_RESET) == 0);
  ends.a.make_ready();
  ends.post(IBV_WR_SEND, 100);
  for (int count = 0; count < 2; ++count)
    ends.b.receive({ends.b.range(0, 100)});  // one for the flushed
  CHECK(ends.a.sent().status == IBV_WC_SUCCESS);
  CHECK(ends.b.received().byte_len == 100);
  REQUIRE(ends.b.move_to(IBV_QPS_ERR) == 0);
  CHECK(ends.b.next_event() == IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_CASE("only the extension makes an SRD queue pair", "[srd]") {
  const End end{End::Role::first, {}};
  ibv_qp_init_attr_ex wanted = end.recipe();
  wanted.qp_type = IBV_QPT_DRIVER;
  CHECK(refusal(end.create_qp(wanted)) == EOPNOTSUPP);
  CHECK(refusal(Qp{spindrift_dv_create_srd(end.context.get(), &wanted, 1)}) == EOPNOTSUPP);
  wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
  CHECK(refusal(Qp{spindrift_dv_create_srd(end.context.get(), &wanted, 0)}) == EOPNOTSUPP);
}

}  // namespace
}  // namespace verbs_test
