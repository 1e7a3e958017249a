// What programs rely on in an adapter's completions and handles.
#include <atomic>
#include <utility>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

constexpr std::uint32_t few_slots = 16;
constexpr Options tight{.completions = few_slots, .capacity = {few_slots, few_slots, 1, 1, 0}};

/// Returns once `b` has the bytes, and `a` has had an answer since.
void await_effect(Pair& pair, std::size_t offset) {
  REQUIRE(eventually([&] { return std::atomic_ref{pair.b.bytes[offset]}.load() != 0; }));
  REQUIRE(pair.b.perform({IBV_WR_RDMA_READ,
                          {pair.b.range(4096, 1)},
                          pair.a.range(0, 0).addr,
                          pair.a.region->rkey}) == IBV_WC_SUCCESS);
}

TEST_CASE("a send's slot is free only when its completion, or a later one, has been polled",
          "[completions]") {
  const std::uint32_t interval = GENERATE(1U, 4U);
  Pair pair{tight};
  const std::uint32_t slots = pair.a.options.capacity.max_send_wr;
  std::uint32_t posted = 0;
  const auto post_until_full = [&] {
    const std::uint32_t before = posted;
    for (; posted < 4096; ++posted) {
      Request write = pair.request(IBV_WR_RDMA_WRITE, 1, posted);
      write.flags = (posted + 1) % interval == 0 ? IBV_SEND_SIGNALED : 0;
      if (pair.a.try_post(write) != 0) break;
    }
    return posted - before;
  };
  CHECK(post_until_full() == slots);
  for (int round = 0; round < 40; ++round) {
    await_effect(pair, posted - 1);
    REQUIRE(post_until_full() == 0);
    REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
    REQUIRE(post_until_full() == interval);
  }

  // A reset forgets them all.
  REQUIRE(pair.a.move_to(IBV_QPS_RESET) + pair.b.move_to(IBV_QPS_RESET) == 0);
  pair.a.options.psn = pair.b.options.psn = 0x900000;
  pair.b.connect(pair.a.address());
  pair.a.connect(pair.b.address());
  CHECK(post_until_full() == slots);
  REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
  CHECK(post_until_full() == interval);
}

TEST_CASE("a receive's slot is free only when its completion has been polled", "[completions]") {
  Pair pair{tight};
  if (GENERATE(false, true)) {
    ibv_srq_init_attr wanted{nullptr, {few_slots, 1, 0}};
    pair.b.srq.reset(made(ibv_create_srq(pair.b.domain.get(), &wanted)));
    pair.reconnect();
  }
  const auto post_until_full = [&] {
    std::uint32_t count = 0;
    while (count < 1000 && pair.b.try_receive({}) == 0) ++count;
    return count;
  };
  REQUIRE(post_until_full() >= few_slots);
  for (int count = 0; count < 3; ++count) REQUIRE(pair.a.perform({}) == IBV_WC_SUCCESS);
  CHECK(post_until_full() == 0);
  CHECK(pair.b.received().status == IBV_WC_SUCCESS);
  CHECK(post_until_full() == 1);
  if (!pair.b.srq) return;
  // The completions that go with a queue pair give their slots back.
  pair.reconnect();
  CHECK(post_until_full() == 2);
}

TEST_CASE("a message checks only the buffers that it touches", "[completions]") {
  const Pair pair;
  const ibv_sge nowhere{0, 1024, pair.b.region->lkey ^ 0x100};
  pair.b.receive({nowhere});
  pair.b.receive({nowhere});
  pair.b.receive({pair.b.range(0, 8), nowhere});
  for (const Request& request :
       {Request{}, pair.request(IBV_WR_RDMA_WRITE_WITH_IMM, 8), pair.request(IBV_WR_SEND, 8)}) {
    CHECK(pair.a.perform(request) == IBV_WC_SUCCESS);
    CHECK(pair.b.received().status == IBV_WC_SUCCESS);
  }
}

TEST_CASE("a refused WRITE with immediate fails its own receive", "[completions]") {
  const Pair pair;
  pair.b.receive({}, 1);
  pair.b.receive({}, 2);
  Request write = pair.request(IBV_WR_RDMA_WRITE_WITH_IMM, 8);
  write.rkey ^= 0x100;
  CHECK(pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
  const ibv_wc own = pair.b.received();
  CHECK(own.wr_id == 1);
  CHECK(own.status == IBV_WC_LOC_ACCESS_ERR);
  CHECK(pair.b.received().status == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE("timestamps never run backwards, on either clock", "[completions]") {
  if (lacks_timestamps()) return;
  Pair pair;
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 512;
  wanted.wc_flags =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  ibv_cq_ex* cq = made(ibv_create_cq_ex(pair.a.context.get(), &wanted));
  const Cq old = std::exchange(pair.a.send_cq, Cq{ibv_cq_ex_to_cq(cq)});
  pair.reconnect();
  auto [other, its_peer] = pair.reconnect();  // on another core, if there are several
  std::pair<std::uint64_t, std::uint64_t> last{};
  for (int round = 0; round < 20; ++round) {
    for (int count = 0; count < 200; ++count) {
      std::swap(pair.a.qp, other);
      pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 8));
    }
    for (int count = 0; count < 200; ++count) {
      ibv_poll_cq_attr options{};
      REQUIRE(eventually([&] { return ibv_start_poll(cq, &options) == 0; }));
      const std::pair now{ibv_wc_read_completion_ts(cq), ibv_wc_read_completion_wallclock_ns(cq)};
      const std::uint64_t again = ibv_wc_read_completion_wallclock_ns(cq);
      ibv_end_poll(cq);
      REQUIRE(again == now.second);
      REQUIRE(now.first >= last.first);
      REQUIRE(now.second >= last.second);
      last = now;
    }
  }
  other.reset();
  pair.a.qp.reset();
}

TEST_CASE("a window of type 2 shows the key that it is bound with", "[completions][unpinned]") {
  Pair pair{{.batch_operations = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_RDMA_WRITE}};
  const Region region =
      pair.b.register_memory(pair.b.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const Window window{made(ibv_alloc_mw(pair.b.domain.get(), IBV_MW_TYPE_2))};
  const std::uint32_t first = window->rkey;
  const ibv_mw_bind_info info{region.get(), pair.b.range(0, 0).addr, 8, IBV_ACCESS_REMOTE_WRITE};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.b.qp.get());
  const auto start_binding = [&] {
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_bind_mw(qp, window.get(), ibv_inc_rkey(first), &info);
  };
  start_binding();
  ibv_wr_abort(qp);
  CHECK(window->rkey == first);
  start_binding();
  REQUIRE(ibv_wr_complete(qp) == 0);
  REQUIRE(pair.b.sent().status == IBV_WC_SUCCESS);
  CHECK(window->rkey == ibv_inc_rkey(first));
  CHECK(pair.a.perform({IBV_WR_RDMA_WRITE, {pair.a.range(0, 8)}, info.addr, window->rkey}) ==
        IBV_WC_SUCCESS);
}

/// With a handle that names nothing, and with a structure that the provider never made.
template <class Object>
void check_unknown(Object* object, auto&& use) {
  const std::uint32_t handle = std::exchange(object->handle, 0xdeadbeef);
  CHECK(use(object) == ENOENT);
  object->handle = handle;
  const auto copy = std::make_unique<Object>(*object);
  CHECK(use(copy.get()) == ENOENT);
}

TEST_CASE("a handle that names nothing gives ENOENT", "[completions][unpinned]") {
  Pair pair;
  End& a = pair.a;
  ibv_srq_init_attr shared{nullptr, {4, 1, 0}};
  const Srq srq{made(ibv_create_srq(a.domain.get(), &shared))};
  const Window window{made(ibv_alloc_mw(a.domain.get(), IBV_MW_TYPE_1))};
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};

  check_unknown(a.domain.get(), ibv_dealloc_pd);
  check_unknown(a.domain.get(),
                [&](ibv_pd* pd) { return refusal(Region{ibv_reg_mr(pd, a.bytes.data(), 8, 0)}); });
  check_unknown(a.domain.get(),
                [&](ibv_pd* pd) { return refusal(Srq{ibv_create_srq(pd, &shared)}); });
  check_unknown(window.get(), ibv_dealloc_mw);
  check_unknown(a.create_ah(pair.b.address().gid).get(), ibv_destroy_ah);
  check_unknown(a.send_cq.get(), ibv_destroy_cq);
  check_unknown(a.send_cq.get(), [](ibv_cq* cq) { return ibv_resize_cq(cq, 1000); });
  check_unknown(a.send_cq.get(), [&](ibv_cq* cq) {
    ibv_qp_init_attr_ex recipe = a.recipe();
    recipe.send_cq = cq;
    return refusal(a.create_qp(recipe));
  });
  check_unknown(srq.get(), ibv_destroy_srq);
  check_unknown(srq.get(), [&](ibv_srq* each) { return ibv_query_srq(each, &shared.attr); });
  check_unknown(a.qp.get(), ibv_destroy_qp);
  check_unknown(a.qp.get(), [&](ibv_qp* qp) { return ibv_query_qp(qp, &attributes, 0, &created); });
  check_unknown(a.qp.get(), [&](ibv_qp* qp) { return ibv_modify_qp(qp, &attributes, 0); });

  // The data path does not go by handles.
  a.region->handle ^= 0x100;
  a.qp->handle ^= 0xdeadbeef;
  CHECK(ibv_dereg_mr(a.region.get()) == ENOENT);
  CHECK(a.perform(pair.request(IBV_WR_RDMA_WRITE, 8)) == IBV_WC_SUCCESS);
  a.region->handle ^= 0x100;
  a.qp->handle ^= 0xdeadbeef;
}

}  // namespace
}  // namespace verbs_test
