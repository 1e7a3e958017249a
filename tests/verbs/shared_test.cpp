// Shared receive queues, and XRC.
#include <fcntl.h>

#include <algorithm>
#include <cstdio>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// `b` receives through a shared queue.
struct SharingPair : Pair {
  explicit SharingPair(std::uint32_t depth = 8) {
    ibv_srq_init_attr wanted{nullptr, {depth, 2, 0}};
    b.srq.reset(made(ibv_create_srq(b.domain.get(), &wanted)));
    reconnect();
  }

  ibv_wc deliver(std::size_t length = 0) const {
    REQUIRE(a.perform(request(IBV_WR_SEND, length)) == IBV_WC_SUCCESS);
    return b.received();
  }
  int modify(ibv_srq_attr change, int mask) const {
    return ibv_modify_srq(b.srq.get(), &change, mask);
  }
  ibv_srq_attr attributes() const {
    ibv_srq_attr attributes{};
    REQUIRE(ibv_query_srq(b.srq.get(), &attributes) == 0);
    return attributes;
  }
};

TEST_CASE("queue pairs take a shared queue's receives in turn", "[srq]") {
  SharingPair pair;
  for (const std::uint64_t id : {1, 2}) pair.b.receive({pair.b.range(0, 9000)}, id);
  const auto first = pair.reconnect();
  const ibv_wc one = pair.deliver(9000);
  CHECK((one.wr_id == 1 && one.qp_num == pair.b.qp->qp_num));
  const auto second = pair.reconnect();
  const ibv_wc two = pair.deliver();
  CHECK((two.wr_id == 2 && two.qp_num == pair.b.qp->qp_num && two.qp_num != one.qp_num));
  CHECK(std::equal(pair.a.bytes.begin(), pair.a.bytes.begin() + 9000, pair.b.bytes.begin()));

  ibv_recv_wr direct{};
  ibv_recv_wr* refused = nullptr;
  CHECK(ibv_post_recv(pair.b.qp.get(), &direct, &refused) == EINVAL);
  CHECK(ibv_destroy_srq(pair.b.srq.get()) == EBUSY);
}

TEST_CASE("a failed queue pair leaves the shared receives alone, and says when it is done",
          "[srq]") {
  SharingPair pair;
  pair.b.receive({}, 1);
  REQUIRE(pair.b.move_to(IBV_QPS_ERR) == 0);
  CHECK(pair.b.next_event() == IBV_EVENT_QP_LAST_WQE_REACHED);
  CHECK(End::is_empty(*pair.b.receive_cq));
  pair.reconnect();
  CHECK(pair.deliver().wr_id == 1);
}

TEST_CASE("a shared queue's keys are those of its own domain", "[srq]") {
  Pair pair;
  const Domain other{made(ibv_alloc_pd(pair.b.context.get()))};
  const Region in_other{made(ibv_reg_mr(other.get(), pair.b.bytes.data(), 8, any_access))};
  ibv_srq_init_attr wanted{nullptr, {2, 1, 0}};
  pair.b.srq.reset(made(ibv_create_srq(other.get(), &wanted)));
  pair.reconnect();
  pair.b.receive({range_of(*in_other, 0, 8)});
  pair.b.receive({pair.b.range(0, 8)});
  CHECK(pair.a.perform(pair.request(IBV_WR_SEND, 8)) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.request(IBV_WR_SEND, 8)) == IBV_WC_REM_OP_ERR);
  pair.b.qp.reset();
  pair.b.srq.reset();
}

TEST_CASE("a shared queue reports once when it falls below its limit", "[srq]") {
  const SharingPair pair;
  for (int count = 0; count < 4; ++count) pair.b.receive({});
  CHECK(pair.modify({0, 0, pair.attributes().max_wr + 1}, IBV_SRQ_LIMIT) == EINVAL);
  REQUIRE(pair.modify({0, 0, 3}, IBV_SRQ_LIMIT) == 0);
  pair.deliver();
  CHECK((!is_readable(pair.b.context->async_fd) && pair.attributes().srq_limit == 3));
  pair.deliver();
  CHECK(pair.b.next_event() == IBV_EVENT_SRQ_LIMIT_REACHED);
  pair.deliver();
  CHECK((!is_readable(pair.b.context->async_fd) && pair.attributes().srq_limit == 0));
}

TEST_CASE("a shared queue keeps its receives when it is resized", "[srq]") {
  const SharingPair pair{4};
  std::uint64_t posted = 0;
  const auto fill = [&] {
    while (pair.b.try_receive({}, posted) == 0) ++posted;
  };
  fill();
  CHECK(pair.deliver().wr_id == 0);
  fill();  // round the end of the ring
  CHECK(pair.modify({1, 0, 0}, IBV_SRQ_MAX_WR) == EINVAL);
  REQUIRE(pair.modify({30, 0, 0}, IBV_SRQ_MAX_WR) == 0);
  fill();
  CHECK((pair.attributes().max_wr >= 30 && posted == 1 + pair.attributes().max_wr));
  for (std::uint64_t id = 1; id < posted; ++id) CHECK(pair.deliver().wr_id == id);
}

TEST_CASE("a shared queue can be as large as advertised, and no larger", "[srq]") {
  const End end{End::Role::first, {}};
  const auto depth = static_cast<std::uint32_t>(end.device().orig_attr.max_srq_wr);
  const auto ranges = static_cast<std::uint32_t>(end.device().orig_attr.max_srq_sge);
  const auto refusal_of = [&](ibv_srq_attr attributes) {
    ibv_srq_init_attr wanted{nullptr, attributes};
    return refusal(Srq{ibv_create_srq(end.domain.get(), &wanted)});
  };
  CHECK(refusal_of({depth, ranges, 0}) == 0);
  for (const ibv_srq_attr& excess :
       {ibv_srq_attr{depth + 1, 1, 0}, {1, ranges + 1, 0}, {0, 1, 0}}) {
    CHECK(refusal_of(excess) == EINVAL);
  }
}

using File = std::unique_ptr<FILE, Destroyer<std::fclose>>;

Xrcd open_domain(const End& end, const File& file, int flags) {
  ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                            file ? ::fileno(file.get()) : -1, flags};
  return Xrcd{ibv_open_xrcd(end.context.get(), &wanted)};
}

/// A context of its own, with a receive queue in the domain that a file names.
struct XrcMember : End {
  explicit XrcMember(const File& file)
      : End(Role::second, {}), xrcd(open_domain(*this, file, O_CREAT)) {
    ibv_srq_init_attr_ex wanted{};
    wanted.attr = {4, 1, 0};
    wanted.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                       IBV_SRQ_INIT_ATTR_CQ;
    wanted.srq_type = IBV_SRQT_XRC;
    wanted.pd = domain.get();
    wanted.xrcd = made(xrcd.get());
    wanted.cq = receive_cq.get();
    srq.reset(made(ibv_create_srq_ex(context.get(), &wanted)));
    REQUIRE(ibv_get_srq_num(srq.get(), &number) == 0);
  }
  XrcMember(const XrcMember&) = delete;
  XrcMember& operator=(const XrcMember&) = delete;
  ~XrcMember() {
    qp.reset();
    srq.reset();
  }

  void accept(const End& sender) {
    ibv_qp_init_attr_ex wanted{};
    wanted.qp_type = IBV_QPT_XRC_RECV;
    wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    wanted.xrcd = xrcd.get();
    qp.reset(made(create_qp(wanted).release()));
    connect(sender.address());
    sender.connect(address());
  }

  Qp open(std::uint32_t receiver) const {
    ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                            receiver, xrcd.get(), nullptr, IBV_QPT_XRC_RECV};
    return Qp{ibv_open_qp(context.get(), &wanted)};
  }

  Request request_from(const End& sender, ibv_wr_opcode opcode) const {
    return {.opcode = opcode,
            .ranges = {sender.range(0, 9000)},
            .remote = range(0, 0).addr,
            .rkey = region->rkey,
            .srq = number};
  }

  Xrcd xrcd;
  std::uint32_t number = 0;
};

TEST_CASE("an XRC receiver serves every context of its domain, and outlives its maker", "[xrc]") {
  const File file{made(std::tmpfile())};
  End sender{End::Role::first, {.type = IBV_QPT_XRC_SEND}};
  std::ranges::copy(pattern(9000), sender.bytes.begin());
  std::optional<XrcMember> maker{file};
  XrcMember other{file};
  maker->accept(sender);
  other.qp = other.open(maker->qp->qp_num);
  REQUIRE(other.qp);

  CHECK(sender.perform(maker->request_from(sender, IBV_WR_RDMA_WRITE)) == IBV_WC_SUCCESS);
  CHECK((maker->bytes == sender.bytes && is_blank(other.bytes)));
  CHECK(ibv_close_xrcd(maker->xrcd.get()) == EBUSY);
  maker.reset();

  other.receive({other.range(0, 9000)}, 5);
  CHECK(sender.perform(other.request_from(sender, IBV_WR_SEND)) == IBV_WC_SUCCESS);
  const ibv_wc received = other.received();
  CHECK(
      (received.wr_id == 5 && received.qp_num == other.qp->qp_num && other.bytes == sender.bytes));
}

TEST_CASE("XRC writes, reads and adds, also on untouched pages of an on-demand region", "[xrc]") {
  const Pages pages{1 << 20};
  End sender{End::Role::first, {.type = IBV_QPT_XRC_SEND}};
  XrcMember member{nullptr};
  member.accept(sender);
  member.region = member.register_memory(
      pages.bytes, lacks_paging_on_demand() ? any_access : any_access | IBV_ACCESS_ON_DEMAND);
  std::ranges::fill(sender.bytes, 1);
  for (const ibv_wr_opcode opcode :
       {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Request request = member.request_from(sender, opcode);
    request.ranges = {sender.range(std::size_t{8} * opcode, 8)};
    request.remote += std::uint64_t{opcode} << 16;
    CHECK(sender.perform(request) == IBV_WC_SUCCESS);
  }
  CHECK((pages.bytes[0] == 1 && std::ranges::count(sender.bytes, 0) == 16));
}

TEST_CASE("an XRC request reaches neither another domain nor another queue's keys", "[xrc]") {
  const File file{made(std::tmpfile())};
  End sender{End::Role::first, {.type = IBV_QPT_XRC_SEND}};
  std::ranges::copy(pattern(9000), sender.bytes.begin());
  XrcMember member{file};
  member.accept(sender);
  const bool shares_domain = GENERATE(true, false);
  const XrcMember victim = shares_domain ? XrcMember{file} : XrcMember{nullptr};
  CHECK(refusal(victim.open(member.qp->qp_num)) == (shares_domain ? 0 : EINVAL));

  Request write = victim.request_from(sender, IBV_WR_RDMA_WRITE);
  if (shares_domain) write.srq = member.number;
  CHECK(sender.perform(write) == (shares_domain ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR));
  CHECK((is_blank(victim.bytes) && is_blank(member.bytes)));
}

TEST_CASE("an XRC domain is created and opened as a file is", "[xrc]") {
  const End end{End::Role::first, {}};
  const File file{made(std::tmpfile())};
  CHECK_FALSE(open_domain(end, file, 0));
  Xrcd first = open_domain(end, file, O_CREAT | O_EXCL);
  CHECK(first);
  CHECK(open_domain(end, file, 0));
  CHECK_FALSE(open_domain(end, file, O_CREAT | O_EXCL));
  first.reset();
  CHECK_FALSE(open_domain(end, file, 0));
}

}  // namespace
}  // namespace verbs_test
