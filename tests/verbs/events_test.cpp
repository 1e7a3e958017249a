#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

void deliver(const Pair& pair, unsigned flags = 0) {
  pair.b.receive({pair.b.range(0, 8)});
  REQUIRE(pair.a.perform({.ranges = {pair.a.range(0, 8)}, .flags = IBV_SEND_SIGNALED | flags}) ==
          IBV_WC_SUCCESS);
  REQUIRE(pair.b.received().status == IBV_WC_SUCCESS);
}

/// After this the device has raised any earlier event. A card's may still be with the agent.
void make_round_trip(const Pair& pair) {
  REQUIRE(pair.a.perform(pair.request(IBV_WR_RDMA_READ, 8)) == IBV_WC_SUCCESS);
}

bool has_event_after_round_trip(const Pair& pair) {
  make_round_trip(pair);
  return is_readable(pair.b.channel->fd);
}

TEST_CASE("an armed completion queue gives one event, and an unarmed one none", "[events]") {
  const Pair pair;
  deliver(pair);
  CHECK_FALSE(has_event_after_round_trip(pair));
  REQUIRE(ibv_req_notify_cq(pair.b.receive_cq.get(), 0) == 0);
  deliver(pair);
  deliver(pair);
  CHECK(pair.b.next_completion_event() == pair.b.receive_cq.get());
  CHECK_FALSE(has_event_after_round_trip(pair));
}

TEST_CASE("armed for solicited, it waits for a solicited message or a failure", "[events]") {
  const Pair pair;
  REQUIRE(ibv_req_notify_cq(pair.b.receive_cq.get(), 1) == 0);
  deliver(pair);
  CHECK_FALSE(has_event_after_round_trip(pair));
  deliver(pair, IBV_SEND_SOLICITED);
  CHECK(pair.b.next_completion_event() == pair.b.receive_cq.get());

  REQUIRE(ibv_req_notify_cq(pair.b.receive_cq.get(), 1) == 0);
  pair.b.receive({pair.b.range(0, 8)});
  REQUIRE(pair.b.move_to(IBV_QPS_ERR) == 0);
  CHECK(pair.b.next_completion_event() == pair.b.receive_cq.get());
}

TEST_CASE("events that are not read for a long time are all kept", "[events]") {
  const Pair pair;
  constexpr int count = 1000;
  for (int index = 0; index < count; ++index) {
    REQUIRE(ibv_req_notify_cq(pair.b.receive_cq.get(), 0) == 0);
    deliver(pair);
    make_round_trip(pair);
  }
  for (int index = 0; index < count; ++index) pair.b.next_completion_event();
  CHECK_FALSE(has_event_after_round_trip(pair));
}

TEST_CASE("destroying an object takes back its unread events", "[events]") {
  Pair pair;
  REQUIRE(ibv_req_notify_cq(pair.b.receive_cq.get(), 0) == 0);
  deliver(pair);
  Request bad = pair.request(IBV_WR_RDMA_WRITE, 8);
  bad.rkey ^= 0x5a5a5a;
  REQUIRE(pair.a.perform(bad) == IBV_WC_REM_ACCESS_ERR);
  REQUIRE(eventually([&] { return is_readable(pair.b.context->async_fd); }));
  REQUIRE(eventually([&] { return is_readable(pair.b.channel->fd); }));
  CHECK(ibv_destroy_qp(pair.b.qp.release()) == 0);
  CHECK(ibv_destroy_cq(pair.b.receive_cq.release()) == 0);
  CHECK_FALSE(is_readable(pair.b.channel->fd));
  CHECK_FALSE(is_readable(pair.b.context->async_fd));
}

TEST_CASE("a completion queue that overruns says so", "[events]") {
  const Pair pair{{.completions = 4}};
  for (int index = 0; index <= pair.a.send_cq->cqe + 1; ++index) {
    pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 8));
  }
  CHECK(pair.a.next_event() == IBV_EVENT_CQ_ERR);
}

TEST_CASE("a queue pair in RTR receives, and reports its first packet", "[events]") {
  const End a{End::Role::first, {}};
  const End b{End::Role::second, {}};
  b.advance(IBV_QPS_INIT, a.address());
  b.receive({b.range(0, 8)});
  b.advance(IBV_QPS_RTR, a.address());
  a.connect(b.address());
  CHECK(a.perform({.ranges = {a.range(0, 8)}}) == IBV_WC_SUCCESS);
  CHECK(b.received().status == IBV_WC_SUCCESS);
  CHECK(b.next_event() == IBV_EVENT_COMM_EST);
}

TEST_CASE("a drained send queue holds new requests until it is back in RTS", "[events]") {
  const Pair pair;
  ibv_qp_attr drain{};
  drain.qp_state = IBV_QPS_SQD;
  drain.en_sqd_async_notify = 1;
  REQUIRE(ibv_modify_qp(pair.a.qp.get(), &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
  CHECK(pair.a.next_event() == IBV_EVENT_SQ_DRAINED);

  pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 8));
  CHECK(pair.b.perform({IBV_WR_RDMA_READ,
                        {pair.b.range(100, 8)},
                        pair.a.address().buffer,
                        pair.a.region->rkey}) == IBV_WC_SUCCESS);
  CHECK(pair.b.bytes[0] == 0);
  REQUIRE(pair.a.move_to(IBV_QPS_RTS) == 0);
  CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
  CHECK(pair.b.bytes[0] == pair.a.bytes[0]);
}

}  // namespace
}  // namespace verbs_test
