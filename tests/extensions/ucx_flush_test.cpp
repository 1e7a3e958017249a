// The READ with which UCX flushes. The provider knows UCX by the name of the file that posts, so
// tests/system/test_middleware_defaults.py runs the cases tagged [as-ucx] under that name.
#include <algorithm>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

Request ucx_flush(const Pair& pair) {
  return {.opcode = IBV_WR_RDMA_READ, .ranges = {pair.a.range(0, 8)}, .remote = 0, .rkey = 0xff};
}

}  // namespace

TEST_CASE("UCX's flush completes behind its WRITEs, and reads nothing", "[.as-ucx]") {
  const Pair pair{{.size = 1 << 20}};
  const Bytes before = pair.a.bytes;
  Request write = pair.request(IBV_WR_RDMA_WRITE, before.size());
  write.flags = 0;
  pair.a.post(write);
  Request flush = ucx_flush(pair);
  flush.id = 7;
  pair.a.post(flush);
  const ibv_wc done = pair.a.sent();
  CHECK(done.status == IBV_WC_SUCCESS);
  CHECK(done.wr_id == 7);
  CHECK(std::ranges::equal(pair.b.bytes, before));
  CHECK(std::ranges::equal(pair.a.bytes, before));
}

TEST_CASE("UCX's other requests with a bad key fail", "[.as-ucx]") {
  const Pair pair;
  Request request = ucx_flush(pair);
  SECTION("a READ of memory") { request.remote = pair.b.address().buffer; }
  SECTION("another key") { request.rkey = 0xfe; }
  SECTION("a WRITE") { request.opcode = IBV_WR_RDMA_WRITE; }
  CHECK(pair.a.perform(request) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("UCX's flush fails in any other program", "[not-ucx]") {
  const Pair pair;
  CHECK(pair.a.perform(ucx_flush(pair)) == IBV_WC_REM_ACCESS_ERR);
}

}  // namespace verbs_test
