#include <algorithm>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

unsigned right_for(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_RDMA_WRITE) return IBV_ACCESS_REMOTE_WRITE;
  return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/// The request fails with this status, the one after it is flushed, and neither stores a byte.
void check_refused(const Pair& pair, Request request, ibv_wc_status status) {
  request.flags = 0;  // failures are reported regardless
  request.id = 1;
  request.compare_add = 1;
  pair.a.post(request);
  pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 8));
  const ibv_wc failure = pair.a.sent();
  CHECK(failure.status == status);
  CHECK((failure.wr_id == 1 && failure.qp_num == pair.a.qp->qp_num));
  CHECK(pair.a.sent().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.a.state() == IBV_QPS_ERR);
  CHECK(is_blank(pair.b.bytes));
  CHECK(pair.a.bytes == pattern(pair.a.bytes.size()));
}

TEST_CASE("a bad remote key, bound, domain or right stores nothing", "[errors]") {
  const auto opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD);
  const std::size_t size = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 20'000;
  CAPTURE(opcode);
  Pair pair;
  const Domain other_domain{ibv_alloc_pd(pair.b.context.get())};
  const std::span<std::uint8_t> target{pair.b.bytes};
  Region region;
  Request request = pair.request(opcode, size, 64);

  SECTION("an unknown key") { request.rkey ^= 0x5a5a5a; }
  SECTION("a deregistered key") { request.rkey = pair.b.register_memory(target)->rkey; }
  SECTION("one byte too long") { region = pair.b.register_memory(target.first(64 + size - 1)); }
  SECTION("one byte too early") { region = pair.b.register_memory(target.subspan(65)); }
  SECTION("no right") { region = pair.b.register_memory(target, any_access & ~right_for(opcode)); }
  SECTION("another domain") {
    region.reset(ibv_reg_mr(other_domain.get(), target.data(), target.size(), any_access));
    REQUIRE(region);
  }
  if (region) request.rkey = region->rkey;
  pair.b.receive({pair.b.range(0, 8)});
  check_refused(pair, request, IBV_WC_REM_ACCESS_ERR);
  CHECK(pair.b.received().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);
  CHECK(pair.b.next_event() == IBV_EVENT_QP_ACCESS_ERR);
}

TEST_CASE("a bad local key, bound, domain or right sends nothing", "[errors]") {
  const auto opcode = GENERATE(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  CAPTURE(opcode);
  Pair pair;
  const Domain other_domain{ibv_alloc_pd(pair.a.context.get())};
  const std::span<std::uint8_t> source{pair.a.bytes};
  Region region;
  Request request = pair.request(opcode, 20'000);

  SECTION("an unknown key") { request.ranges[0].lkey ^= 0x5a5a5a; }
  SECTION("one byte too long") { region = pair.a.register_memory(source.first(19'999)); }
  SECTION("another domain") {
    region.reset(ibv_reg_mr(other_domain.get(), source.data(), source.size(), any_access));
    REQUIRE(region);
  }
  SECTION("no right to store what is read") {
    request.opcode = IBV_WR_RDMA_READ;
    region = pair.a.register_memory(source, 0);
  }
  if (region) request.ranges[0].lkey = region->lkey;
  pair.b.receive({pair.b.range(0, 30'000)});
  check_refused(pair, request, IBV_WC_LOC_PROT_ERR);
  CHECK(pair.b.state() == IBV_QPS_RTS);
}

TEST_CASE("an operation that the queue pair does not allow is an invalid request", "[errors]") {
  const auto opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD);
  const Pair pair{{.access = remote_access & ~right_for(opcode)}};
  check_refused(pair, pair.request(opcode, 8), IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE("a misaligned atomic is an invalid request", "[errors]") {
  const Pair pair;
  Request request = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  request.remote += 4;
  check_refused(pair, request, IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE("a receive with a bad key or no right fails both ends", "[errors]") {
  Pair pair;
  const Region read_only = pair.b.register_memory(pair.b.bytes, 0);
  ibv_sge range = range_of(*read_only, 0, 100);
  if (GENERATE(false, true)) range.lkey = pair.b.region->lkey ^ 0x5a5a5a;
  pair.b.receive({range});
  check_refused(pair, pair.request(IBV_WR_SEND, 100), IBV_WC_REM_OP_ERR);
  CHECK(pair.b.received().status == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("a SEND that is longer than its receive stays inside the buffer", "[errors]") {
  const Pair pair;
  pair.b.receive({pair.b.range(0, 5000)});
  pair.b.receive({pair.b.range(10'000, 6000)});
  CHECK(pair.a.perform(pair.request(IBV_WR_SEND, 5001)) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(pair.b.received().status == IBV_WC_LOC_LEN_ERR);
  CHECK(pair.b.received().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(is_blank(std::span{pair.b.bytes}.subspan(5000)));
}

TEST_CASE("a message over 2 GiB is a local length error", "[errors]") {
  const Pair pair;
  const Pages pages{std::size_t{1} << 30};
  const Region region = pair.a.register_memory(pages.bytes);
  const ibv_sge gibibyte = range_of(*region, 0, pages.bytes.size());
  check_refused(pair, {IBV_WR_SEND, {gibibyte, gibibyte, pair.a.range(0, 1)}}, IBV_WC_LOC_LEN_ERR);
}

TEST_CASE("requests before a failing one still succeed", "[errors]") {
  const Pair pair;
  Request bad = pair.request(IBV_WR_RDMA_WRITE, 8);
  const bool is_local = GENERATE(false, true);
  (is_local ? bad.ranges[0].lkey : bad.rkey) ^= 0x5a5a5a;
  pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 30'000));
  pair.a.post(pair.request(IBV_WR_RDMA_READ, 30'000, 30'000));
  pair.a.post(bad);
  CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
  CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
  CHECK(pair.a.sent().status == (is_local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR));
  CHECK(std::equal(pair.a.bytes.begin(), pair.a.bytes.begin() + 60'000, pair.b.bytes.begin()));
}

TEST_CASE("with no receive posted, RNR retries run out", "[errors]") {
  const Pair pair{{.rnr_retries = 2}};
  const auto opcode = GENERATE(IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM);
  check_refused(pair, pair.request(opcode, 100), IBV_WC_RNR_RETRY_EXC_ERR);
  CHECK(pair.b.state() == IBV_QPS_RTS);
}

TEST_CASE("with the peer's queue pair gone, retries run out", "[errors]") {
  Pair pair{{.timeout = 12, .retries = 2}};
  pair.b.qp.reset();
  check_refused(pair, pair.request(IBV_WR_RDMA_WRITE, 10'000), IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("the error state flushes what was posted and what is posted later", "[errors]") {
  const Pair pair;
  const auto post_both = [&](std::uint64_t id) {
    pair.a.post({.ranges = {pair.a.range(0, 8)}, .flags = 0, .id = id});  // finds no receive
    pair.a.receive({pair.a.range(0, 8)}, id);
  };
  for (std::uint64_t id = 0; id < 10; ++id) post_both(id);
  REQUIRE(pair.a.move_to(IBV_QPS_ERR) == 0);
  for (std::uint64_t id = 0; id < 12; ++id) {
    if (id >= 10) post_both(id);
    for (const ibv_wc& flushed : {pair.a.sent(), pair.a.received()}) {
      CHECK((flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.wr_id == id));
    }
  }
}

}  // namespace
}  // namespace verbs_test
