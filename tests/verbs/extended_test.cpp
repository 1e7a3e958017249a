// ibv_wr_*, extended completion queues, parent domains, and many threads at once.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

constexpr std::uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                     IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_WRITE |
                                     IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

struct BatchPair : Pair {
  BatchPair() : Pair({.capacity = {8, 8, 2, 2, 64}, .batch_operations = operations}) {
    qp->wr_flags = IBV_SEND_SIGNALED;
  }

  void write(std::size_t offset, std::uint32_t length) const {
    ibv_wr_rdma_write(qp, b.region->rkey, b.range(offset, 0).addr);
    ibv_wr_set_sge(qp, a.region->lkey, a.range(offset, 0).addr, length);
  }

  ibv_qp_ex* qp = made(ibv_qp_to_qp_ex(a.qp.get()));
};

std::uint64_t device_clock(const End& end) {
  ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK, {}};
  REQUIRE(ibv_query_rt_values_ex(end.context.get(), &values) == 0);
  return static_cast<std::uint64_t>(values.raw_clock.tv_nsec);
}

std::uint64_t wall_clock() {
  return static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
}

TEST_CASE("a batch carries lists, inline pieces and atomics", "[extended]") {
  BatchPair pair;
  const std::uint64_t value = 0x1122334455667788;
  const std::array pieces{ibv_data_buf{pair.a.bytes.data(), 10},
                          ibv_data_buf{&pair.a.bytes[10], 54}};
  const std::array ranges{pair.a.range(64, 3), pair.a.range(67, 933)};
  pair.b.receive({pair.b.range(0, 64)});
  ibv_wr_start(pair.qp);
  ibv_wr_send(pair.qp);
  ibv_wr_set_inline_data_list(pair.qp, pieces.size(), pieces.data());
  ibv_wr_rdma_write(pair.qp, pair.b.region->rkey, pair.b.range(64, 0).addr);
  ibv_wr_set_sge_list(pair.qp, ranges.size(), ranges.data());
  ibv_wr_atomic_write(pair.qp, pair.b.region->rkey, pair.b.range(1000, 0).addr, &value);
  ibv_wr_atomic_fetch_add(pair.qp, pair.b.region->rkey, pair.b.range(1000, 0).addr, 0);
  ibv_wr_set_sge(pair.qp, pair.a.region->lkey, pair.a.range(1000, 0).addr, 8);
  REQUIRE(ibv_wr_complete(pair.qp) == 0);
  for (const ibv_wc_opcode opcode :
       {IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_ATOMIC_WRITE, IBV_WC_FETCH_ADD}) {
    const ibv_wc done = pair.a.sent();
    CHECK((done.status == IBV_WC_SUCCESS && done.opcode == opcode));
  }
  CHECK(std::memcmp(&pair.a.bytes[1000], &value, 8) == 0);
  CHECK(std::memcmp(pair.a.bytes.data(), pair.b.bytes.data(), 1008) == 0);
  CHECK(ibv_qp_to_qp_ex(Pair{}.a.qp.get()) == nullptr);
}

TEST_CASE("a batch that is aborted or has a flaw posts nothing", "[extended]") {
  BatchPair pair;
  ibv_wr_start(pair.qp);
  pair.write(100, 8);
  SECTION("aborted") { ibv_wr_abort(pair.qp); }
  SECTION("too much inline") {
    ibv_wr_send(pair.qp);
    ibv_wr_set_inline_data(pair.qp, pair.a.bytes.data(),
                           pair.a.options.capacity.max_inline_data + 1);
    CHECK(ibv_wr_complete(pair.qp) == EINVAL);
  }
  SECTION("too many") {
    for (std::uint32_t count = 0; count < pair.a.options.capacity.max_send_wr; ++count)
      pair.write(100, 8);
    CHECK(ibv_wr_complete(pair.qp) == ENOMEM);
  }
  ibv_wr_start(pair.qp);
  pair.qp->wr_id = 9;
  pair.write(0, 8);
  REQUIRE(ibv_wr_complete(pair.qp) == 0);
  CHECK(pair.a.sent().wr_id == 9);
  CHECK(is_blank(std::span{pair.b.bytes}.subspan(8)));
}

TEST_CASE("an atomic write must be aligned and allowed", "[extended]") {
  const BatchPair pair;
  const std::uint64_t value = 1;
  const bool is_aligned = GENERATE(true, false);
  ibv_wr_start(pair.qp);
  ibv_wr_atomic_write(pair.qp, pair.b.region->rkey ^ (is_aligned ? 1 : 0),
                      pair.b.range(is_aligned ? 0 : 4, 0).addr, &value);
  REQUIRE(ibv_wr_complete(pair.qp) == 0);
  CHECK(pair.a.sent().status == (is_aligned ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR));
  CHECK(is_blank(pair.b.bytes));
}

TEST_CASE("an extended completion has its fields, and the time of both clocks", "[extended]") {
  const bool has_times = !lacks_timestamps();
  Pair pair;
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 4;
  wanted.wc_flags = IBV_WC_STANDARD_FLAGS;
  if (has_times)
    wanted.wc_flags |=
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  ibv_cq_ex* cq = made(ibv_create_cq_ex(pair.b.context.get(), &wanted));
  pair.b.qp.reset();
  pair.b.receive_cq.reset(ibv_cq_ex_to_cq(cq));
  pair.reconnect();
  ibv_poll_cq_attr options{};
  CHECK(ibv_start_poll(cq, &options) == ENOENT);

  const std::array before{has_times ? device_clock(pair.b) : 0, wall_clock()};
  for (const std::uint32_t id : {1, 2}) {
    pair.b.receive({pair.b.range(0, 8)}, id);
    REQUIRE(pair.a.perform({.opcode = IBV_WR_SEND_WITH_IMM,
                            .ranges = {pair.a.range(0, id)},
                            .immediate = id}) == IBV_WC_SUCCESS);
  }
  REQUIRE(eventually([&] { return ibv_start_poll(cq, &options) == 0; }));
  const std::uint64_t first = has_times ? ibv_wc_read_completion_ts(cq) : 0;
  REQUIRE(eventually([&] { return ibv_next_poll(cq) == 0; }));
  CHECK((cq->wr_id == 2 && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV));
  CHECK((ibv_wc_read_byte_len(cq) == 2 && ibv_wc_read_imm_data(cq) == 2));
  CHECK(
      (ibv_wc_read_qp_num(cq) == pair.b.qp->qp_num && ibv_wc_read_wc_flags(cq) == IBV_WC_WITH_IMM));
  const std::array stamps{has_times ? ibv_wc_read_completion_ts(cq) : 0,
                          has_times ? ibv_wc_read_completion_wallclock_ns(cq) : 0};
  CHECK(ibv_next_poll(cq) == ENOENT);
  ibv_end_poll(cq);
  if (!has_times) return;
  CHECK(std::ranges::is_sorted(std::array{before[0], first, stamps[0], device_clock(pair.b)}));
  CHECK(std::ranges::is_sorted(std::array{before[1], stamps[1], wall_clock()}));
  CHECK(pair.b.device().hca_core_clock > 0);
}

TEST_CASE("a resized completion queue keeps its completions and its arming", "[extended]") {
  const Pair pair{{.completions = 4}};
  ibv_cq* cq = pair.b.receive_cq.get();
  std::uint64_t delivered = 0;
  const auto deliver = [&](int count) {
    for (; count > 0; --count) {
      pair.b.receive({}, delivered++);
      REQUIRE(pair.a.perform({}) == IBV_WC_SUCCESS);
    }
  };
  deliver(3);
  for (const std::uint64_t id : {0, 1}) CHECK(pair.b.received().wr_id == id);
  deliver(3);  // round the end of the ring
  CHECK(ibv_resize_cq(cq, 1) == EINVAL);
  CHECK(ibv_resize_cq(cq, pair.b.device().orig_attr.max_cqe + 1) == EINVAL);
  REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
  REQUIRE(ibv_resize_cq(cq, 100) == 0);
  CHECK(cq->cqe >= 100);
  deliver(96);
  CHECK(eventually([&] { return is_readable(pair.b.channel->fd); }));
  for (std::uint64_t id = 2; id < delivered; ++id) CHECK(pair.b.received().wr_id == id);
}

TEST_CASE("a parent domain stands for its protection domain, and holds on to its parts",
          "[extended]") {
  Pair pair;
  ibv_td_init_attr no_options{};
  ibv_td* thread = made(ibv_alloc_td(pair.a.context.get(), &no_options));
  ibv_parent_domain_init_attr parts{};
  parts.pd = pair.a.domain.get();
  parts.td = thread;
  Domain parent{made(ibv_alloc_parent_domain(pair.a.context.get(), &parts))};
  ibv_qp_init_attr_ex recipe = pair.a.recipe();
  recipe.pd = parent.get();
  pair.a.qp = pair.a.create_qp(recipe);
  REQUIRE(pair.b.move_to(IBV_QPS_RESET) == 0);
  pair.a.connect(pair.b.address());
  pair.b.connect(pair.a.address());
  CHECK(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, pair.a.bytes.size())) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);

  CHECK((ibv_dealloc_pd(parent.get()) == EBUSY && ibv_dealloc_td(thread) == EBUSY));
  pair.a.qp.reset();
  pair.a.region.reset();
  CHECK(ibv_dealloc_pd(pair.a.domain.get()) == EBUSY);
  CHECK((ibv_dealloc_pd(parent.release()) == 0 && ibv_dealloc_td(thread) == 0));
}

TEST_CASE("no order is promised among the bytes of a message", "[extended][unpinned]") {
  const Pair pair;
  CHECK(ibv_query_qp_data_in_order(pair.a.qp.get(), IBV_WR_RDMA_WRITE, 0) == 0);
}

TEST_CASE("threads may make, resize, post, poll and destroy all at once", "[extended]") {
  constexpr int threads = 4;
  constexpr int rounds = 100;
  Pair pair{{.capacity = {threads * rounds, 1, 1, 1, 0}, .batch_operations = operations}};
  const ibv_gid peer = pair.b.address().gid;
  std::atomic<int> failures = 0;
  std::atomic<int> completed = 0;
  const auto collect = [&] {
    ibv_wc done{};
    if (ibv_poll_cq(pair.a.send_cq.get(), 1, &done) == 1)
      ++(done.status == IBV_WC_SUCCESS ? completed : failures);
  };
  const auto work = [&](std::size_t thread) {
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(pair.a.qp.get());
    for (std::size_t round = 0; round < rounds; ++round) {
      const Domain domain{ibv_alloc_pd(pair.a.context.get())};
      const Region region{ibv_reg_mr(domain.get(), pair.a.bytes.data(), 8, 0)};
      const Channel channel{ibv_create_comp_channel(pair.a.context.get())};
      const Cq cq{ibv_create_cq(pair.a.context.get(), 1000, nullptr, channel.get(), 0)};
      const Qp qp = pair.a.create_qp(pair.a.recipe());
      const Ah ah = pair.a.create_ah(peer);
      const ibv_sge range = pair.a.range(100 * (thread * rounds + round), 100);
      ibv_wr_start(batch);
      batch->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_write(batch, pair.b.region->rkey,
                        pair.b.range(100 * (thread * rounds + round), 0).addr);
      ibv_wr_set_sge_list(batch, 1, &range);
      const bool posted = ibv_wr_complete(batch) == 0;
      const bool resized = ibv_resize_cq(pair.a.send_cq.get(), 512 << round % 2) == 0;
      if (!region || !cq || !qp || !posted || !resized) ++failures;
      collect();
    }
  };
  {
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (std::size_t thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
  }
  CHECK(eventually([&] {
    collect();
    return failures > 0 || completed == threads * rounds;
  }));
  CHECK(failures == 0);
  CHECK(std::memcmp(pair.a.bytes.data(), pair.b.bytes.data(),
                    std::size_t{100} * threads * rounds) == 0);
}

}  // namespace
}  // namespace verbs_test
