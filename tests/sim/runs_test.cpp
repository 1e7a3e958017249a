// Runs, packed frames and riding ACKs between real engines, in virtual time.
#include <set>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

/// Ethernet's usual MTU, and the RoCE MTU that goes with it.
PairOptions on_ethernet(bool takes_runs, std::size_t size = 64 << 10) {
  return {.connection = {.mtu = IBV_MTU_1024},
          .size = size,
          .frame_limit = 1500,
          .takes_runs = takes_runs};
}

struct Seen {
  std::size_t size;
  std::uint16_t port;
  std::uint16_t identification;
};

/// Notes the frames with data that either side sends, and drops those that `drops` says to.
void watch(Pair& pair, std::vector<Seen>& seen,
           const std::function<bool(const Seen&)>& drops = {}) {
  pair.world.set_tap([&seen, drops](const wire::Frame& frame) {
    if (!wire::carries_rc(frame.body[0])) return true;
    seen.push_back(
        {frame.ip_packet.size(), frame.envelope.source_port, frame.envelope.identification});
    return !drops || !drops(seen.back());
  });
}

std::size_t path_changes(const std::vector<Seen>& seen) {
  std::size_t changes = 0;
  for (std::size_t at = 1; at < seen.size(); ++at)
    changes += seen[at].port != seen[at - 1].port ? 1 : 0;
  return changes;
}

TEST_CASE("packets fill the link, and take a path each or one for each run", "[runs]") {
  const bool takes_runs = GENERATE(false, true);
  Pair pair{on_ethernet(takes_runs)};
  std::vector<Seen> seen;
  watch(pair, seen);
  const auto opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  pair.stream(opcode, 16);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(std::ranges::max(seen, {}, &Seen::size).size == 1500);
  CHECK(seen.size() < 16UL * 49);  // at RC's own MTU there would be 64 for each
  if (takes_runs) {
    CHECK(path_changes(seen) < 20);
    CHECK(std::ranges::max(seen, {}, &Seen::identification).identification == 43);
  } else {
    CHECK(path_changes(seen) == seen.size() - 1);
  }
}

TEST_CASE("a port that sends frames and one that takes runs understand each other", "[runs]") {
  const PairOptions frames = on_ethernet(false, 1 << 20);
  World world{{.delay = 10us, .jitter = 20us, .loss = 0.02}, 1};
  Side a{world, frames.device(), frames.size};
  Side b{world, on_ethernet(true).device(), frames.size};
  a.fill(world.random());
  connect(a.qp, b.qp, frames.connection);
  world.run_for(20ms);
  a.post(IBV_WR_RDMA_WRITE, b, 1 << 20);
  REQUIRE(await(world, a.qp) == IBV_WC_SUCCESS);
  CHECK(a.bytes == b.bytes);
  b.fill(world.random());
  b.post(IBV_WR_RDMA_WRITE, a, 1 << 20);
  REQUIRE(await(world, b.qp) == IBV_WC_SUCCESS);
  CHECK(a.bytes == b.bytes);
  CHECK(a.total("rx_icrc_errors") + b.total("rx_icrc_errors") == 0);
}

TEST_CASE("runs shrink with the window, so that it still spans eight paths", "[runs]") {
  PairOptions options = on_ethernet(true, 1 << 20);
  options.algorithm = congestion::find_algorithm("none", {{"window", "96K"}}).value();
  Pair pair{options};
  std::vector<Seen> seen;
  watch(pair, seen);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 1 << 20);
  pair.world.run_for(5us);  // before any answer
  CHECK(path_changes(seen) >= 7);
  CHECK(seen.size() < 80);
}

TEST_CASE("of a run that is partly lost, only what was lost is resent", "[runs]") {
  Pair pair{on_ethernet(true, 60'000)};
  std::vector<Seen> seen;
  const std::set<std::size_t> lost{1, 7, 8, 9, 30};
  watch(pair, seen, [&](const Seen& /*frame*/) { return lost.contains(seen.size()); });
  pair.stream(IBV_WR_RDMA_WRITE, 1);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.spray().resent == lost.size());
  pair.world.run_for(10ms);
  CHECK(pair.world.pool().in_use() == 0);
  CHECK(pair.a.host.slice().core().spray.retained.used == 0);
  CHECK(pair.b.host.slice().core().spray.early.used == 0);
}

TEST_CASE("small messages share a frame, and a lone one waits for no other", "[runs]") {
  Pair pair{on_ethernet(GENERATE(false, true), 8)};
  std::vector<Seen> seen;
  watch(pair, seen);
  CHECK(pair.stream(IBV_WR_RDMA_WRITE, 1) == 20us);
  pair.stream(IBV_WR_RDMA_WRITE, 64);
  CHECK(seen.size() == 1 + 2);
  CHECK(pair.b.rc().rx_write_requests == 65);
}

TEST_CASE("a fault in one message of a run spares those before it", "[runs]") {
  Pair pair{on_ethernet(GENERATE(false, true))};
  const auto opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  const bool is_read = opcode == IBV_WR_RDMA_READ;
  Side& source = is_read ? pair.b : pair.a;
  source.application.memory().permits = [&](const memory::Copy& copy) {
    return copy.address + copy.length <= source.address(5000);
  };
  for (const std::size_t offset : {0, 2000, 4000, 0}) pair.a.post(opcode, pair.b, 2000, offset);
  const Instant start = pair.world.now();
  CHECK(pair.await() == IBV_WC_SUCCESS);
  CHECK(pair.await() == IBV_WC_SUCCESS);
  CHECK(pair.await() == (is_read ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR));
  CHECK(pair.await() == IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.world.now() - start < 100us);
  CHECK(
      std::ranges::equal(std::span{pair.a.bytes}.first(4000), std::span{pair.b.bytes}.first(4000)));
}

TEST_CASE("a path that is narrower than its links gets packets that fit", "[runs]") {
  const PairOptions options = on_ethernet(GENERATE(false, true));
  const bool is_narrow_at_first = GENERATE(true, false);
  World world{options.fabric, 1};
  Side a{world, options.device(), options.size};
  Side b{world, options.device(), options.size};
  a.fill(world.random());
  const auto is_short = [](const wire::Frame& frame) { return frame.ip_packet.size() <= 1136; };
  if (is_narrow_at_first) world.set_tap(is_short);
  connect(a.qp, b.qp, options.connection);
  world.run_for(20ms);
  world.set_tap(is_short);
  for (int count = 0; count < 20; ++count) {
    a.post(IBV_WR_RDMA_WRITE, b, 64 << 10);
    REQUIRE(await(world, a.qp) == IBV_WC_SUCCESS);
  }
  CHECK(a.bytes == b.bytes);
  CHECK(a.rc().local_ack_timeout_err <= (is_narrow_at_first ? 0 : 1));
}

TEST_CASE("packets grow to the link's size even if the opening probe is lost", "[runs]") {
  const PairOptions options = on_ethernet(true);
  World world{options.fabric, 1};
  Side a{world, options.device(), options.size};
  Side b{world, options.device(), options.size};
  world.set_tap(
      [](const wire::Frame& frame) { return frame.body[0] != wire::channel_opcode::probe; });
  connect(a.qp, b.qp, options.connection);
  world.run_for(20ms);
  std::size_t largest = 0;
  world.set_tap([&](const wire::Frame& frame) {
    if (wire::carries_rc(frame.body[0])) largest = std::max(largest, frame.ip_packet.size());
    return true;
  });
  for (int count = 0; count < 4; ++count) {
    a.post(IBV_WR_RDMA_WRITE, b, 64 << 10);
    REQUIRE(await(world, a.qp) == IBV_WC_SUCCESS);
    if (count == 0) CHECK(largest == 1136);
  }
  CHECK(largest == 1500);
}

TEST_CASE("RC's ACK rides on a prompt reply, unless its engine could die first", "[runs]") {
  const bool outlives_applications = GENERATE(true, false);
  HostOptions options = on_ethernet(true).device();
  options.device.outlives_applications = outlives_applications;
  World world{{.delay = 10us}, 1};
  Side a{world, options, 64};
  Side b{world, options, 64};
  connect(a.qp, b.qp, {.mtu = IBV_MTU_1024});
  world.run_for(20ms);
  const auto send = [&](Side& from, Side& to) {
    to.post_receive(64);
    from.post(IBV_WR_SEND, to, 64);
    REQUIRE(world.run_until([&] { return to.qp.poll_receive().has_value(); }, 1s));
  };
  const auto frames_in = [&](int trips) {
    const std::uint64_t before = world.fabric().counters().frames;
    for (int trip = 0; trip < trips; ++trip) {
      send(a, b);
      send(b, a);
    }
    return world.fabric().counters().frames - before;
  };
  frames_in(20);
  CHECK(frames_in(30) == (outlives_applications ? 60 : 120));

  // No reply comes to the last one, and its receiver leaves.
  a.qp.move_to(IBV_QPS_ERR);
  for (int trip = 0; trip < 50; ++trip) CHECK(await(world, b.qp, 250us) == IBV_WC_SUCCESS);
}

TEST_CASE("an ACK that the peer waits for is not held for a reply", "[runs]") {
  HostOptions options = on_ethernet(true).device();
  options.device.outlives_applications = true;
  World world{{.delay = 10us}, 1};
  Side a{world, options, 64};
  Side b{world, options, 64};
  connect(a.qp, b.qp, {.mtu = IBV_MTU_1024});
  world.run_for(20ms);
  // A call that writes its arguments, waits until they are there, and only then asks.
  for (int call = 0; call < 50; ++call) {
    a.post(IBV_WR_RDMA_WRITE, b, 64);
    CHECK(await(world, a.qp, 25us) == IBV_WC_SUCCESS);
    b.post_receive(64);
    a.post(IBV_WR_SEND, b, 64);
    CHECK(await(world, a.qp, 25us) == IBV_WC_SUCCESS);
    a.post_receive(64);
    b.post(IBV_WR_SEND, a, 64);
    REQUIRE(world.run_until([&] { return a.qp.poll_receive().has_value(); }, 25us));
  }
}

TEST_CASE("an ACK that is held for a reply leaves when its queue pair stops", "[runs]") {
  const ibv_qp_state state = GENERATE(IBV_QPS_ERR, IBV_QPS_RESET);
  HostOptions options = on_ethernet(true).device();
  options.device.outlives_applications = true;
  World world{{.delay = 10us}, 1};
  Side a{world, options, 64};
  Side b{world, options, 64};
  connect(a.qp, b.qp, {.mtu = IBV_MTU_1024});
  world.run_for(20ms);
  const auto deliver = [&](Side& from, Side& to) {
    to.post_receive(64);
    from.post(IBV_WR_SEND, to, 64);
    REQUIRE(world.run_until([&] { return to.qp.poll_receive().has_value(); }, 25us));
  };
  for (int trip = 0; trip < 30; ++trip) {
    deliver(a, b);
    deliver(b, a);
    REQUIRE(await(world, a.qp, 25us) == IBV_WC_SUCCESS);
  }
  deliver(a, b);
  b.qp.move_to(state);
  CHECK(await(world, a.qp, 25us) == IBV_WC_SUCCESS);
}

TEST_CASE("RC's ACK needs no room, and outlives its queue pair", "[runs]") {
  HostOptions options;
  options.limits.retained = spray::Budget::of_buffers(4, 4);
  World world{{.delay = 1ms}, 1};
  Side a{world, options, 1 << 20};
  Side b{world, options, 1 << 20};
  connect(a.qp, b.qp);
  Application::QueuePair sender{a.application};
  {
    Application::QueuePair receiver{b.application};
    connect(sender, receiver);
    world.run_for(20ms);
    REQUIRE(receiver.post(ibv_recv_wr{}) == 0);
    b.post(IBV_WR_RDMA_WRITE, a, 1 << 20);
    world.run_for(100us);
    a.post(sender, IBV_WR_SEND, b, 0);
    REQUIRE(world.run_until([&] { return receiver.poll_receive().has_value(); }, 2ms));
  }
  CHECK(await(world, sender, 2ms) == IBV_WC_SUCCESS);
}

TEST_CASE("the ACKs of a queue pair that has been reset are not sent again", "[runs]") {
  Pair pair{{.size = 8}};
  pair.world.set_tap(
      [&](const wire::Frame& frame) { return frame.envelope.source == pair.a.host.address(); });
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
  pair.world.run_for(15us);
  REQUIRE(pair.a.bytes == pair.b.bytes);
  pair.b.qp.move_to(IBV_QPS_RESET);
  pair.world.set_tap({});
  CHECK(pair.await() == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("a window reaches 100 MB, and its losses are repaired one by one", "[runs]") {
  constexpr std::uint32_t size = 256 << 20;
  const bool takes_runs = GENERATE(true, false);
  HostOptions options = on_ethernet(takes_runs).device();
  options.limits = engine::BufferLimits::growing();
  options.device.channel_controller = congestion::find_algorithm("none").value();
  World world{{.delay = 20ms, .capacity = 1 << 18}, 1};
  Side a{world, options, 8};
  Side b{world, options, 8};
  // The addresses are only numbers, which keeps the test quick.
  for (Side* side : {&a, &b}) {
    side->application.memory().is_backed = false;
    side->key = side->application.register_memory({side->bytes.data(), size});
  }
  connect(a.qp, b.qp, {.mtu = IBV_MTU_1024, .timeout = 18});
  world.run_for(200ms);
  std::uint64_t frames = 0;
  std::uint64_t dropped = 0;
  world.set_tap([&](const wire::Frame& frame) {
    if (!wire::carries_rc(frame.body[0]) || ++frames % 997 != 0) return true;
    ++dropped;
    return false;
  });
  a.post(IBV_WR_RDMA_WRITE, b, size);
  world.run_for(30ms);
  CHECK(a.channel().in_flight > 100'000'000);
  CHECK(await(world, a.qp, 2s) == IBV_WC_SUCCESS);
  CHECK(a.spray().resent == dropped);
}

}  // namespace
}  // namespace spindrift::sim
