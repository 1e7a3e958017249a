// What becomes of work for which a burst has no memory. The property tests mix it with other
// faults.
#include <sys/socket.h>

#include <deque>

#include "control/event_stream.hpp"
#include "engine/completion_queue.hpp"
#include "sim/await_event.hpp"
#include "sim/fuse.hpp"
#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

/// Runs `trial` with each allocation in turn as the first that fails, until there is none left.
void for_each_allocation(Duration length, auto&& trial) {
  std::size_t first = 1;
  for (;; ++first) {
    CAPTURE(first, length.count());
    if (trial(Shortages::Shortage{first, length}) == 0) break;
  }
  CHECK(first > 5);
}

TEST_CASE("any allocation in a burst may fail, and every request still succeeds", "[engine]") {
  constexpr std::uint32_t size = 40'000;
  enum Kind : std::uint8_t { plain, frames, runs, srd };
  const Kind kind = GENERATE(plain, frames, runs, srd);
  CAPTURE(kind);
  const PairOptions options{.fabric = {.delay = 10us, .loss = 0.02},
                            .spray = kind != plain,
                            .frame_limit = static_cast<std::uint16_t>(kind == runs ? 1500 : 4200),
                            .cores = 2,
                            .takes_runs = kind == runs};
  for_each_allocation(GENERATE(0ms, 20ms), [&](const Shortages::Shortage& shortage) {
    World world{options.fabric, 1};
    const Shortages shortages{world, {shortage}};
    const ibv_qp_type type = kind == srd ? abi::srd_type : IBV_QPT_RC;
    Side a{world, options.device(), std::size_t{4} * size, type};
    Side b{world, options.device(), std::size_t{4} * size, type};
    if (kind != srd) connect(a.qp, b.qp, {.mtu = IBV_MTU_1024});
    std::ranges::generate(std::span{a.bytes}.first(2 * std::size_t{size}),
                          [&] { return world.random().next(); });
    std::ranges::fill(std::span{b.bytes}.subspan(2 * std::size_t{size}, size), 7);
    std::ranges::fill(std::span{a.bytes}.subspan(1000, size - 1000), 0);
    std::vector<std::uint8_t> expected = a.bytes;
    std::ranges::fill(std::span{expected}.subspan(2 * std::size_t{size}, size), 7);
    world.run_for(1ms);

    b.post_receive(size);
    b.post_receive(size);
    a.post(IBV_WR_SEND, b, 1000);
    a.post(IBV_WR_RDMA_WRITE, b, size, size);
    a.post(IBV_WR_RDMA_READ, b, size, 2 * std::size_t{size});
    if (kind != srd) a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, b, 8, 3 * std::size_t{size});
    for (int left = kind == srd ? 3 : 4; left > 0; --left)
      REQUIRE(await(world, a.qp) == IBV_WC_SUCCESS);
    world.run_for(10s);

    CHECK((a.bytes == expected));
    expected[3 * std::size_t{size}] = kind == srd ? 0 : 1;
    CHECK((b.bytes == expected));
    CHECK(b.qp.poll_receive().value().status == IBV_WC_SUCCESS);
    CHECK_FALSE(b.qp.poll_receive());
    CHECK(a.spray().channel_restarts + b.spray().channel_restarts == 0);
    CHECK(world.pool().in_use() == 0);
    return shortages.failures();
  });
}

TEST_CASE("without memory a datagram is lost whole, and the next one arrives", "[engine]") {
  for_each_allocation(GENERATE(0ms, 20ms), [](const Shortages::Shortage& shortage) {
    constexpr std::uint32_t size = 1000;
    World world{{.delay = 10us}, 1};
    const Shortages shortages{world, {shortage}};
    Side a{world, {}, size, IBV_QPT_UD};
    Side b{world, {}, transport::grh_size + size, IBV_QPT_UD};
    for (Side* side : {&a, &b}) side->qp.make_ready();
    int arrived = 0;
    for (int round = 0; round < 2; ++round) {
      a.fill(world.random());
      b.post_receive(transport::grh_size + size);
      a.post(IBV_WR_SEND, b, size);
      REQUIRE(await(world, a.qp) == IBV_WC_SUCCESS);
      world.run_for(50ms);
      if (const auto received = b.qp.poll_receive()) {
        ++arrived;
        CHECK(received->status == IBV_WC_SUCCESS);
        CHECK(std::ranges::equal(std::span{b.bytes}.last(size), a.bytes));
      }
    }
    CHECK(arrived >= (shortages.failures() > 0 ? 1 : 2));
    CHECK(world.pool().in_use() == 0);
    return shortages.failures();
  });
}

TEST_CASE("any allocation of rdma_cm's handshake may fail, and each event comes once", "[cm]") {
  using enum cm::EventType;
  for_each_allocation(GENERATE(0ms, 2000ms), [](const Shortages::Shortage& shortage) {
    World world{{.delay = 10us}, 1};
    const Shortages shortages{world, {shortage}};
    CmApplication client{world.add_host()};
    CmApplication server{world.add_host()};
    const auto await_event = [&](CmApplication& application, cm::EventType type) {
      return sim::await_event(world, application, type, 30s).subject;
    };
    server.listen();
    cm::Identifier& active = client.connect(server.address);
    await_event(server, connect_request)->accept({}, 1);
    await_event(client, connect_response)->establish();
    world.run_for(30s);
    await_event(server, established);
    active.disconnect();
    for (const cm::EventType type : {disconnected, time_wait_exit}) {
      await_event(server, type);
      await_event(client, type);
    }
    world.run_for(30s);
    CHECK((client.empty() && server.empty()));
    CHECK(client.manager.connection_count() + server.manager.connection_count() == 0);
    CHECK(server.manager.identifier_count() == 2);
    return shortages.failures();
  });
}

TEST_CASE("an engine without memory counts that, waits between its tries, and recovers",
          "[engine]") {
  Pair pair{{.spray = GENERATE(true, false), .connection = {.timeout = 18}}};
  Fuse fuse{.stays_blown = true};
  int bursts = 0;
  pair.world.set_around_bursts([&](const std::function<void()>& burst) {
    ++bursts;
    fuse.apply_to(burst);
  });
  // The tries are as few however many wait.
  std::deque<Application::QueuePair> others;
  while (others.size() < 100) {
    Application::QueuePair& other = others.emplace_back(pair.a.application);
    other.connect(pair.b.host.address(), 0, {.timeout = 18});
  }
  for (Application::QueuePair& other : others) pair.a.post(other, IBV_WR_RDMA_WRITE, pair.b, 8);
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, static_cast<std::uint32_t>(pair.a.bytes.size()));
  pair.world.run_for(100ms);
  CHECK(pair.b.is_blank());
  CHECK(pair.a.total("allocation_failures") == fuse.failures);
  CHECK((fuse.failures >= 100 && fuse.failures < 2000));
  CHECK(bursts < 1000);  // of two engines and the fabric
  fuse.stays_blown = false;
  CHECK(pair.await(pair.a.qp, 2ms) == IBV_WC_SUCCESS);
  CHECK((pair.a.bytes == pair.b.bytes));
}

TEST_CASE("a sender whose copies find no memory waits between its tries too", "[engine]") {
  Pair pair;
  // A flush leaves the core a request to spare, and has made no copy.
  Application::QueuePair flushed{pair.a.application};
  flushed.move_to(IBV_QPS_ERR);
  Fuse fuse{.stays_blown = true};
  pair.world.set_around_bursts([&](const std::function<void()>& burst) { fuse.apply_to(burst); });
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
  pair.world.run_for(100ms);
  CHECK((fuse.failures >= 100 && fuse.failures < 500));
  fuse.stays_blown = false;
  CHECK(pair.await(pair.a.qp, 2ms) == IBV_WC_SUCCESS);
}

TEST_CASE("an asynchronous event that finds no memory comes later, and once", "[engine]") {
  for_each_allocation(GENERATE(0ms, 20ms), [](const Shortages::Shortage& shortage) {
    Pair pair;
    const Shortages shortages{pair.world, {shortage}};
    pair.b.application.deregister(pair.b.key);
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
    CHECK(pair.await() == IBV_WC_REM_ACCESS_ERR);
    pair.world.run_for(1s);
    CHECK(pair.b.application.events() == std::vector{IBV_EVENT_QP_ACCESS_ERR});
    return shortages.failures();
  });
}

TEST_CASE("a completion event that finds no memory comes later, and once", "[engine]") {
  struct Sink final : engine::EventSink {
    void on_completion_event(abi::Handle /*channel*/, std::uint64_t cookie) override {
      cookies.push_back(cookie);
    }
    void on_async_event(ibv_event_type /*type*/, std::uint64_t /*cookie*/) override {}
    abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }
    std::vector<std::uint64_t> cookies;
  } sink;
  World world{{}, 1};
  Host& host = world.add_host();
  const Shortages shortages{world, {{1, 5ms}}};
  alignas(abi::cache_line) std::array<std::byte, 4096> memory{};
  abi::RingProducer{memory.data(), abi::completion_ring_shape(4)}.notice() = abi::for_any;
  engine::CompletionQueue completions{host.device(), sink, {{}, 7, 4, 0}, memory.data()};
  REQUIRE(completions.on(host.slice().core()).push({}, false, {}));
  world.run_for(4ms);
  CHECK(sink.cookies.empty());
  world.run_for(3ms);
  CHECK(sink.cookies.size() == 1);
  world.run_for(1s);
  CHECK(sink.cookies == std::vector<std::uint64_t>{7});
  CHECK(completions.recall_events().completion_events == 1);
}

TEST_CASE("a simulation does not take its own want of memory for loss", "[engine]") {
  Pair pair;
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 8);
  const std::function<void()> run = [&] { pair.world.run_for(1ms); };
  CHECK_THROWS_AS(Fuse{.left = 1}.apply_to(run), std::bad_alloc);
}

TEST_CASE("timers are armed, moved and destroyed without memory", "[base]") {
  struct Alarm final : Timer {
    using Timer::Timer;
    void on_timer(Instant now) override {
      ++firings;
      fired_at = now;
    }
    int firings = 0;
    Instant fired_at = never;
  };
  TimerQueue queue;
  Random random{1};
  std::deque<std::optional<Alarm>> alarms(200);
  std::vector<Instant> deadlines(alarms.size(), never);
  for (std::optional<Alarm>& alarm : alarms) alarm.emplace(queue);
  Fuse{.left = 4, .stays_blown = true}.apply_to([&] {
    for (std::size_t step = 0; step < 3 * alarms.size(); ++step) {
      const std::size_t index = step % alarms.size();
      const Instant wanted{1s + random.up_to(50ms)};
      deadlines[index] = std::min(deadlines[index], wanted);
      alarms[index].value().wake_by(wanted);
    }
    for (std::size_t index = 0; index < alarms.size(); index += 3) alarms[index].reset();
    while (queue.next_deadline() != never) queue.fire(queue.next_deadline());
  });
  CHECK(queue.allocation_failures() > 100);
  for (std::size_t index = 0; index < alarms.size(); ++index) {
    if (const std::optional<Alarm>& alarm = alarms[index]) {
      CHECK(alarm->firings == 1);
      CHECK((alarm->fired_at >= deadlines[index] && alarm->fired_at <= deadlines[index] + 100us));
    }
  }
}

TEST_CASE("recalling events without memory loses none", "[control]") {
  constexpr std::uint64_t count = 2000;  // more than the socket holds
  const control::EventStream::OnBacklog ignore = [] {};
  control::EventStream stream{sizeof(std::uint64_t), ignore};
  for (std::uint64_t cookie = 0; cookie < count; ++cookie) stream.push({cookie, 0, 0});
  const std::function<void()> recall = [&] { stream.recall(0); };
  CHECK_THROWS_AS(Fuse{.stays_blown = true}.apply_to(recall), std::bad_alloc);
  CHECK(stream.recall(0) == 1);
  std::uint64_t next = 1;
  for (std::uint64_t cookie = 0;
       ::recv(stream.application_end().get(), &cookie, sizeof cookie, MSG_DONTWAIT) > 0 &&
       cookie == next;
       ++next)
    stream.flush();
  CHECK(next == count);
}

}  // namespace
}  // namespace spindrift::sim
