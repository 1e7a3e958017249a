// What is particular to a host behind a card. The property tests run the transports there.
#include <deque>
#include <set>

#include "abi/salvage.hpp"
#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

Host& add_host_with_card(World& world, HostOptions options = {}) {
  options.device.link_state.frame_limit = 4200;
  Host& host = world.add_host(std::move(options));
  host.add_card();
  return host;
}

struct CardPair {
  explicit CardPair(std::uint64_t seed = 1, ibv_qp_type type = IBV_QPT_RC,
                    std::size_t size = 64 << 10)
      : world({.delay = 10us}, seed),
        a(world, add_host_with_card(world), 0, size, type),
        b(world, add_host_with_card(world), 0, size, type) {
    a.fill(world.random());
    if (type != abi::srd_type) connect(a.qp, b.qp, {.rnr_retries = 0});
    world.run_for(20ms);
  }

  static Card& card_of(Side& side) { return *side.application.context().card(); }

  World world;
  Side a;
  Side b;
};

int count_all(auto&& poll) {
  int count = 0;
  while (const std::optional<ibv_wc> completion = poll()) {
    REQUIRE(completion->status == IBV_WC_SUCCESS);
    ++count;
  }
  return count;
}

TEST_CASE("a message finds the receive that a host posted before it, with no retry", "[card]") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UD);
  CardPair pair{1, type};
  // The receiver's card is far slower than the sender's and the wire.
  CardPair::card_of(pair.a).copy_engine().lateness = 0;
  CardPair::card_of(pair.b).copy_engine().lateness = 0.95;
  for (int count = 0; count < 50; ++count) {
    pair.b.post_receive(200);
    pair.a.post(IBV_WR_SEND, pair.b, 100);
    REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
    REQUIRE(pair.world.run_until([&] { return pair.b.qp.poll_receive().has_value(); }, 1s));
    if (count % 2 == 0) pair.world.run_for(5ms);
  }
  CHECK(pair.b.rc().out_of_buffer == 0);
}

TEST_CASE("a card that a host's doorbell has lapped loses no request", "[card]") {
  CardPair pair;
  constexpr int count = 2 * abi::DoorbellQueue::capacity + 7;
  Application::QueuePair from{pair.a.application, {.depth = 8192}};
  Application::QueuePair to{pair.b.application, {.depth = 8192}};
  connect(from, to, {.rnr_retries = 0});
  // Only overwritten records tell of these.
  std::deque<Application::QueuePair> ends;
  for (int index = 0; index < 300; ++index) {
    auto& near = ends.emplace_back(pair.a.application, QueuePairOptions{.depth = 1});
    auto& far = ends.emplace_back(pair.b.application, QueuePairOptions{.depth = 1});
    connect(near, far, {.rnr_retries = 0});
  }
  for (std::size_t index = 0; index < ends.size(); index += 2) {
    REQUIRE(ends[index + 1].post(ibv_recv_wr{}) == 0);
    pair.a.post(ends[index], IBV_WR_SEND, pair.b, 0);
  }
  for (int index = 0; index < count; ++index) {
    REQUIRE(to.post(ibv_recv_wr{}) == 0);
    pair.a.post(from, IBV_WR_SEND, pair.b, 0);
  }
  pair.world.run_for(1s);
  CHECK(count_all([&] { return from.poll_send(); }) == count);
  CHECK(count_all([&] { return to.poll_receive(); }) == count);
  for (std::size_t index = 1; index < ends.size(); index += 2)
    REQUIRE(count_all([&] { return ends[index].poll_receive(); }) == 1);
}

TEST_CASE("a host that sees the end of a WRITE sees all of it", "[card]") {
  CardPair pair{GENERATE(1U, 2U, 3U)};
  for (const std::uint32_t size : {9U, 100U, 4097U, 20'000U, 65'536U}) {
    std::ranges::fill(pair.b.bytes, 0);
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, size);
    REQUIRE(pair.world.run_until([&] { return pair.b.bytes[size - 1] != 0; }, 1s));
    CHECK(std::equal(pair.a.bytes.begin(), pair.a.bytes.begin() + size, pair.b.bytes.begin()));
    REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
  }
}

TEST_CASE("a payload crosses to each host once, and an idle card copies nothing", "[card]") {
  CardPair pair;
  const auto crossed = [](const Side& side) {
    return side.total("host_fetched_bytes") + side.total("host_stored_bytes");
  };
  constexpr std::uint64_t writes = 50;
  for (std::uint64_t count = 0; count < writes; ++count) {
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 64 << 10);
    REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
  }
  pair.world.run_for(10ms);
  for (const Side* side : {&pair.a, &pair.b}) {
    CHECK(crossed(*side) >= writes << 16);
    CHECK(crossed(*side) <= (writes << 16) * 21 / 20);
  }
  const std::uint64_t before = crossed(pair.a);
  pair.world.run_for(100ms);
  CHECK(crossed(pair.a) == before);
}

struct SmallQueue : CardPair {
  SmallQueue(std::uint64_t seed, std::uint32_t entries)
      : CardPair(seed),
        completions(a.application, entries),
        from(a.application, {.completions = &completions}),
        to(b.application) {
    connect(from, to);
  }
  void post() { a.post(from, IBV_WR_RDMA_WRITE, b, 8); }

  Completions completions;
  Application::QueuePair from;
  Application::QueuePair to;
};

TEST_CASE("a host's completion queue overruns when it is full, and no sooner", "[card]") {
  SmallQueue pair{GENERATE(1U, 2U, 3U), 2};
  pair.post();
  pair.post();
  for (int count = 0; count < 200; ++count) {
    REQUIRE(pair.world.run_until([&] { return pair.completions.poll().has_value(); }, 1s));
    pair.post();
  }
  pair.world.run_for(10ms);
  REQUIRE(pair.a.application.events().empty());
  pair.post();
  pair.world.run_for(10ms);
  CHECK(pair.a.application.events() == std::vector{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL});
  CHECK(count_all([&] { return pair.completions.poll(); }) == 2);
}

TEST_CASE("a host's event follows its completion, once for each arming", "[card]") {
  SmallQueue pair{GENERATE(1U, 2U, 3U), 4};
  const Application& application = pair.a.application;
  for (std::size_t armings = 1; armings <= 20; ++armings) {
    pair.completions.arm();
    if (armings % 5 == 0) pair.completions.resize(armings % 2 == 0 ? 4 : 16);
    pair.post();
    REQUIRE(pair.world.run_until([&] { return application.completion_events() == armings; }, 1s));
    REQUIRE(pair.completions.poll());
    pair.post();
    pair.world.run_for(5ms);
    REQUIRE(pair.completions.poll());
    REQUIRE(application.completion_events() == armings);
  }
}

TEST_CASE("a host's queues keep their entries when they are resized under traffic", "[card]") {
  World world{{.delay = 10us}, GENERATE(1U, 2U, 3U)};
  Application near{world, add_host_with_card(world)};
  Application far{world, add_host_with_card(world, {.cores = 2})};
  Completions completions{near, 64};
  Application::XrcQueue receives{far, 64};
  Application::QueuePair from{near, {.type = IBV_QPT_XRC_SEND, .completions = &completions}};
  Application::QueuePair to{far, {IBV_QPT_XRC_RECV}};
  connect(from, to, {.rnr_retries = 0});
  std::uint64_t posted = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  for (int round = 0; round < 100; ++round) {
    for (; posted - std::min(sent, received) < 24; ++posted) {
      ibv_send_wr request{};
      request.wr_id = posted;
      request.opcode = IBV_WR_SEND;
      request.send_flags = IBV_SEND_SIGNALED;
      request.qp_type.xrc.remote_srqn = receives.number();
      REQUIRE(receives.post({posted, nullptr, nullptr, 0}) == 0);
      REQUIRE(from.post(request) == 0);
    }
    world.run_for(world.random().up_to(100us));
    completions.resize(32U << world.random().below(3));
    receives.resize(32U << world.random().below(3));
    for (auto done = completions.poll(); done; done = completions.poll())
      REQUIRE((done->status == IBV_WC_SUCCESS && done->wr_id == sent++));
    for (auto done = receives.poll(); done; done = receives.poll())
      REQUIRE(done->wr_id == received++);
  }
  CHECK(sent > 200);
  CHECK(received > 200);
}

/// Returns the ids that the provider would report if the card died now.
std::multiset<std::uint64_t> salvage_copy(std::span<std::byte> sends, abi::RingShape send_shape,
                                          std::span<std::byte> completions) {
  struct alignas(abi::cache_line) Line {
    std::array<std::byte, abi::cache_line> bytes;
  };
  std::vector<Line> send_copy(sends.size() / sizeof(Line));
  std::vector<Line> completion_copy(completions.size() / sizeof(Line));
  std::memcpy(send_copy.data(), sends.data(), sends.size());
  std::memcpy(completion_copy.data(), completions.data(), completions.size());
  abi::AbandonedRing work{send_copy[0].bytes.data(), send_shape};
  abi::AbandonedRing results{completion_copy[0].bytes.data(), abi::completion_ring_shape(256)};
  while (const abi::CompletionEntry* next = results.publish_next()) work.retire(next->origin);
  work.finish_standing_in();
  work.flush_into(results, {});
  client::CompletionPoller poller{completion_copy[0].bytes.data(), 256, 1};
  std::multiset<std::uint64_t> ids;
  for (ibv_wc done{}; poller.poll(1, &done) == 1;) ids.insert(done.wr_id);
  return ids;
}

TEST_CASE("whenever a card dies, each of its host's requests completes once", "[card]") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, abi::srd_type);
  CardPair pair{GENERATE(1U, 2U, 3U, 4U), type};
  pair.world.fabric().set_loss(0.1);
  std::multiset<std::uint64_t> all;
  for (std::uint64_t id = 0; id < 100; ++id) {
    ibv_sge range{pair.a.address(), 1 + pair.world.random().below(9000), pair.a.key};
    ibv_send_wr request{};
    request.wr_id = *all.insert(id);
    request.sg_list = &range;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {pair.b.address(), pair.b.key};
    REQUIRE((type == IBV_QPT_RC ? pair.a.qp.post(request)
                                : pair.a.qp.post_to(pair.b.qp.as_destination(), request)) == 0);
  }
  // The doorbell comes first, then the work rings, and then their completion queues.
  const auto arenas = pair.a.application.arenas();
  const abi::RingShape shape = abi::send_ring_shape({128, 128, 4, 4, limits::inline_size}, type);
  const auto is_over = [&] {
    if (salvage_copy(arenas[1], shape, arenas[3]) != all) FAIL("a request is lost or repeated");
    return abi::Ring{arenas[3].data(), {}}.header().produced == all.size();
  };
  CHECK(pair.world.run_until(is_over, 10s));
}

TEST_CASE("a host whose copies never end holds few buffers, and no other device up", "[card]") {
  World world{{.delay = 10us}, 1};
  HostOptions options;
  options.tenants.push_back({.name = "guest"});
  options.tenants[0].tenancy.emplace().addresses = {wire::IpAddress::parse("192.0.2.99").value()};
  Host& shared = world.add_host(options);
  Card& card = shared.add_card(1);
  Side guest{world, shared, 1, 1024, IBV_QPT_UD};
  Side bystander{world, shared, 0, 64 << 10};
  Side peer{world, HostOptions{}, 64 << 10};
  Application::QueuePair flood{peer.application, {IBV_QPT_UD}};
  connect(bystander.qp, peer.qp);
  flood.make_ready();
  guest.qp.make_ready();
  for (int count = 0; count < 100; ++count) guest.post_receive(1024);

  card.copy_engine().is_stuck = true;
  const auto ticket = card.host().settle();
  for (int count = 0; count < 3000; ++count) {
    peer.post(flood, IBV_WR_SEND, guest, 500);
    REQUIRE(await(world, flood) == IBV_WC_SUCCESS);
  }
  peer.post(IBV_WR_RDMA_WRITE, bystander, 64 << 10);
  CHECK(await(world, peer.qp) == IBV_WC_SUCCESS);
  bystander.application.deregister(bystander.key);
  CHECK_FALSE(card.host().has_settled(ticket));
  CHECK(world.pool().in_use() < 1100);

  card.host().abandon();
  card.host().resume();
  world.run_for(10ms);
  CHECK(guest.application.context().is_gone());
  CHECK(guest.is_blank());
  CHECK(world.pool().in_use() == 0);
}

TEST_CASE("a program whose rings are out of reach loses its device, and the next works", "[card]") {
  CardPair pair;
  SlowCopyEngine& engine = CardPair::card_of(pair.b).copy_engine();
  engine.verdict_on_rings = memory::CopyEngine::Verdict::refused;
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 1000);
  CHECK(await(pair.world, pair.a.qp) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.b.application.context().is_gone());
  CHECK(pair.b.is_blank());

  engine.verdict_on_rings.reset();
  Side next{pair.world, pair.b.host, 0, 1000};
  Application::QueuePair from{pair.a.application};
  connect(from, next.qp);
  pair.a.post(from, IBV_WR_RDMA_WRITE, next, 1000);
  CHECK(await(pair.world, from) == IBV_WC_SUCCESS);
}

TEST_CASE("a program that scribbles on its rings harms no other on its host", "[card]") {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    CardPair pair{seed, IBV_QPT_RC, 4096};
    Random& random = pair.world.random();
    Side vandal{pair.world, pair.a.host, 0, 4096};
    Side victim{pair.world, pair.b.host, 0, 4096};
    connect(vandal.qp, victim.qp);
    const auto arenas = vandal.application.arenas();
    for (int round = 0; round < 40; ++round) {
      for (int count = 0; count < 30; ++count) {
        const std::span<std::byte> arena = arenas[random.below(arenas.size())];
        const std::size_t end = random.chance(0.8) ? 400 : arena.size();
        arena[random.below(std::min(end, arena.size()))] = static_cast<std::byte>(random.next());
      }
      pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 4096);
      REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
    }
    CHECK(pair.a.bytes == pair.b.bytes);
  }
}

}  // namespace
}  // namespace spindrift::sim
