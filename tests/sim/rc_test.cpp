// RC's behaviour when particular packets are lost, and in time. Most run both plain and sprayed.
#include <cstring>
#include <utility>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

using wire::Operation;

/// Drops the plain packet that is the `nth` of its operation, counting from 1.
void drop(World& world, Operation operation, int nth) {
  world.set_tap([operation, nth](const wire::Frame& frame) mutable {
    return wire::describe(frame.body[0]).operation != operation || --nth != 0;
  });
}

constexpr Duration timeout_14 = 4096ns * (1 << 14);

TEST_CASE("a gap gets one NAK, and the requester goes back without a timeout", "[rc]") {
  Pair pair{{.spray = false, .connection = {.mtu = IBV_MTU_1024}}};
  drop(pair.world, Operation::write, 3);
  CHECK(pair.stream(IBV_WR_RDMA_WRITE, 1) < 1ms);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.rc().packet_seq_err == 1);
  CHECK(pair.a.rc().rc_resent == 62);
}

TEST_CASE("a lost acknowledgement costs a timeout and delivers nothing twice", "[rc]") {
  Pair pair{{.spray = false}};
  drop(pair.world, Operation::acknowledge, 1);
  pair.b.post_receive(100);
  pair.b.post_receive(100);
  pair.a.post(IBV_WR_SEND, pair.b, 100);
  CHECK(pair.await() == IBV_WC_SUCCESS);
  CHECK(pair.a.rc().local_ack_timeout_err == 1);
  CHECK(pair.b.qp.poll_receive().has_value());
  CHECK_FALSE(pair.b.qp.poll_receive().has_value());
}

TEST_CASE("a READ resumes at the first response that is missing", "[rc]") {
  Pair pair{{.spray = false}};
  std::swap_ranges(pair.a.bytes.begin(), pair.a.bytes.end(), pair.b.bytes.begin());
  drop(pair.world, Operation::read_response, 11);
  CHECK(pair.stream(IBV_WR_RDMA_READ, 1) < 1ms);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.rc().implied_nak_seq_err == 1);
  CHECK(pair.b.rc().rc_resent == 6);
}

TEST_CASE("a duplicate atomic is answered from memory and not executed again", "[rc]") {
  Pair pair{{.spray = false}};
  drop(pair.world, Operation::atomic_acknowledge, 2);
  for (std::uint64_t before = 0; before < 3; ++before) {
    pair.a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, pair.b, 8);
    REQUIRE(pair.await() == IBV_WC_SUCCESS);
    CHECK(std::memcmp(pair.a.bytes.data(), &before, sizeof before) == 0);
  }
  CHECK(pair.b.rc().duplicate_request == 1);
  CHECK(pair.b.rc().rx_atomic_requests == 3);
}

TEST_CASE("PSNs wrap in the middle of a message", "[rc]") {
  const auto opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  Pair pair{{.fabric = {.delay = 10us, .loss = 0.02},
             .spray = GENERATE(false, true),
             .connection = {.mtu = IBV_MTU_256, .psn = 0xffff80}}};
  pair.stream(opcode, 2);
  CHECK(pair.a.bytes == pair.b.bytes);
}

TEST_CASE("a silent peer or a vanished queue pair exhausts the retries on time", "[rc]") {
  Pair pair{{.spray = GENERATE(false, true), .connection = {.retries = 3}, .size = 4 << 20}};
  if (GENERATE(false, true)) {
    pair.world.fabric().set_loss(1);
  } else {
    pair.b.qp.move_to(IBV_QPS_RESET);
  }
  const Instant start = pair.world.now();
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 4 << 20);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
  CHECK(pair.await() == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.world.now() - start >= 4 * timeout_14);
  CHECK(pair.world.now() - start < 5 * timeout_14);
  CHECK(pair.await() == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE("a request that never gets a turn on a dead channel still times out", "[rc]") {
  Pair pair{{.size = 8 << 20}};
  Application::QueuePair late{pair.a.application};
  Application::QueuePair peer{pair.b.application};
  connect(late, peer, {.timeout = 11, .retries = 1});
  pair.world.fabric().set_loss(1);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8 << 20);  // fills the window
  pair.world.run_for(1ms);
  pair.a.post(late, IBV_WR_RDMA_WRITE, pair.b, 8);
  CHECK(pair.await(late, 30ms) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("a message that takes many timeouts to cross a slow link does not time out", "[rc]") {
  Pair pair{{.fabric = {.rate = BitRate{20e6}, .delay = 10us},
             .spray = GENERATE(false, true),
             .connection = {.mtu = IBV_MTU_1024, .timeout = 12, .retries = 0},
             .size = 1 << 20}};
  CHECK(pair.stream(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), 1) > 400ms);
  CHECK(pair.a.bytes == pair.b.bytes);
}

TEST_CASE("RNR waits as the responder asks, as often as the requester allows", "[rc]") {
  Pair pair{{.spray = GENERATE(false, true), .connection = {.rnr_retries = 2, .rnr_timer = 14}}};
  const Instant start = pair.world.now();
  pair.a.post(IBV_WR_SEND, pair.b, 64 << 10);
  CHECK(pair.await() == IBV_WC_RNR_RETRY_EXC_ERR);
  CHECK((pair.world.now() - start) / 1280us == 2);
  CHECK(pair.b.rc().out_of_buffer == 3);
  CHECK(pair.a.rc().rc_resent == 2);  // one packet asks each time, not the whole message
}

TEST_CASE("RNR timer codes are those of the specification", "[rc]") {
  CHECK(transport::rnr_delay(1) == 10us);
  CHECK(transport::rnr_delay(2) == 20us);
  CHECK(transport::rnr_delay(5) == 60us);
  CHECK(transport::rnr_delay(12) == 640us);
  CHECK(transport::rnr_delay(26) == 81920us);
  CHECK(transport::rnr_delay(31) == 491520us);
  CHECK(transport::rnr_delay(0) == 655360us);
}

TEST_CASE("a WRITE's last aligned word and its last bytes are stored whole, after all others",
          "[rc]") {
  Pair pair{{.fabric = {.delay = 10us, .jitter = 100us, .loss = 0.05},
             .spray = GENERATE(true, false),
             .connection = {.mtu = IBV_MTU_256},
             .frame_limit = 576}};
  std::vector<memory::Copy> stores;
  pair.b.application.memory().permits = [&](const memory::Copy& copy) {
    stores.push_back(copy);
    return true;
  };
  // Some of these end a few bytes into a packet, whichever way they are cut.
  for (std::uint32_t length = 1; length < 1100; ++length) {
    const std::size_t offset = pair.world.random().below(16);
    CAPTURE(length, offset);
    stores.clear();
    std::ranges::fill(pair.b.bytes, 0);
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, length, offset);
    REQUIRE(pair.await() == IBV_WC_SUCCESS);
    const std::uint64_t start = pair.b.address(offset);
    const std::uint64_t end = start + length;
    std::uint64_t next = start;
    for (const memory::Copy& store : stores)
      REQUIRE(store.address == std::exchange(next, store.address + store.length));
    REQUIRE(next == end);
    REQUIRE(std::memcmp(&pair.a.bytes[offset], &pair.b.bytes[offset], length) == 0);
    for (const std::uint64_t size : {1U, 2U, 4U, 8U}) {
      const std::uint64_t word = end / size * size - size;
      if (word < start || (size < 8 && word + size != end)) continue;
      CAPTURE(size);
      REQUIRE(std::ranges::any_of(stores, [&](const memory::Copy& store) {
        return store.kind == memory::Copy::Kind::store_last && store.address <= word &&
               store.address + store.length == word + size;
      }));
    }
  }
}

TEST_CASE("nothing lands, and nothing is acknowledged, after a store that faults", "[rc]") {
  Pair pair{{.spray = GENERATE(false, true)}};
  pair.b.application.memory().permits = [&](const memory::Copy& copy) {
    return pair.b.address(5000) - copy.address >= copy.length;
  };
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 3 * 4096);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8, 60'000);
  CHECK(pair.await() == IBV_WC_REM_ACCESS_ERR);
  CHECK(pair.await() == IBV_WC_WR_FLUSH_ERR);
  std::fill_n(pair.b.bytes.begin(), 5000, 0);
  CHECK(pair.b.is_blank());
}

TEST_CASE("a fetch that faults sends nothing, and earlier requests still succeed", "[rc]") {
  Pair pair{{.spray = GENERATE(false, true)}};
  pair.a.application.memory().permits = [&](const memory::Copy& copy) {
    return copy.address != pair.a.address(100);
  };
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8, 100);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8, 200);
  CHECK(pair.await() == IBV_WC_SUCCESS);
  CHECK(pair.await() == IBV_WC_LOC_PROT_ERR);
  CHECK(pair.await() == IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.b.rc().rx_write_requests == 1);
}

TEST_CASE("a request does not complete before the responder's copy has finished", "[rc]") {
  Pair pair{{.spray = GENERATE(false, true)}};
  pair.b.application.memory().lateness = 1;
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 64 << 10);
  pair.world.run_for(5ms);
  CHECK_FALSE(pair.a.qp.poll_send().has_value());
  pair.b.application.memory().lateness = 0;
  CHECK(pair.await() == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
}

}  // namespace
}  // namespace spindrift::sim
