// Standard RoCEv2 as adapters expect it: one path, ECN, CNPs and DCQCN.
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

TEST_CASE("a plain queue pair keeps to one source port, and is ECN-capable", "[plain]") {
  Pair pair{{.spray = false, .connection = {.traffic_class = 26 << 2}}};
  std::set<std::pair<std::uint16_t, std::uint8_t>> seen;
  pair.world.set_tap([&](const wire::Frame& frame) {
    if (frame.envelope.source == pair.a.host.address())
      seen.emplace(frame.envelope.source_port, frame.envelope.traffic_class);
    return true;
  });
  pair.stream(IBV_WR_RDMA_WRITE, 10);
  pair.b.post(IBV_WR_RDMA_READ, pair.a, 64 << 10);
  CHECK(pair.await(pair.b.qp) == IBV_WC_SUCCESS);
  REQUIRE(seen.size() == 1);
  CHECK(seen.begin()->second == (26 << 2 | wire::ecn_capable));
}

TEST_CASE("in an incast, CNPs share the link out and keep its queue from overflowing", "[plain]") {
  constexpr std::size_t count = 4;
  constexpr std::uint32_t size = 32 << 20;
  const PairOptions options{.fabric = {.rate = BitRate::gigabits(40), .delay = 5us},
                            .spray = false};
  const bool is_read = GENERATE(false, true);  // whose responses are held to the rate too
  World world{options.fabric, 1};
  Side server{world, options.device(), size};
  std::deque<Side> clients;
  std::deque<Application::QueuePair> served;
  std::map<wire::IpAddress, Instant> last_notice;
  Duration min_gap = Duration::max();
  world.set_tap([&](const wire::Frame& frame) {
    if (frame.body[0] != wire::congestion_notice) return true;
    min_gap = std::min(
        min_gap, world.now() - std::exchange(last_notice[frame.envelope.destination], world.now()));
    return frame.envelope.traffic_class == 48 << 2;
  });
  const Instant start = world.now();
  while (clients.size() < count) {
    Side& client = clients.emplace_back(world, options.device(), size);
    connect(client.qp, served.emplace_back(server.application));
    if (is_read) {
      server.post(served.back(), IBV_WR_RDMA_READ, client, size);
    } else {
      client.post(IBV_WR_RDMA_WRITE, server, size);
    }
  }
  std::vector<Duration> times;
  REQUIRE(world.run_until(
      [&] {
        for (std::size_t index = 0; index < count; ++index) {
          if (const auto done = (is_read ? served[index] : clients[index].qp).poll_send()) {
            CHECK(done->status == IBV_WC_SUCCESS);
            times.push_back(world.now() - start);
          }
        }
        return times.size() == count;
      },
      10s));

  const Duration ideal = options.fabric.rate->time_for(count * size);
  INFO("first " << to_seconds(times.front()) << ", last " << to_seconds(times.back()) << ", ideal "
                << to_seconds(ideal));
  CHECK(times.back() < scaled(ideal, 1.5));
  CHECK(times.front() > scaled(times.back(), 0.7));
  // Nothing acknowledges a response, so no window holds the first ones back.
  CHECK(world.fabric().counters().overflowed <= (is_read ? count * size / 4096 / 20 : 0));
  // With windows alone, the queue would stand and nearly every frame be marked.
  CHECK(10 * world.fabric().counters().marked < world.fabric().counters().frames);
  CHECK(min_gap >= 50us);
  for (const Side& client : clients) CHECK(client.rc().rp_cnp_handled > 0);
}

TEST_CASE("a plain window grows to cover a long round trip", "[plain]") {
  const BitRate rate = BitRate::gigabits(10);
  Pair pair{{.fabric = {.rate = rate, .delay = 1ms}, .spray = false, .size = 1 << 20}};
  CHECK(pair.stream(IBV_WR_RDMA_WRITE, 64) < scaled(rate.time_for(64 << 20), 1.2));
}

}  // namespace
}  // namespace spindrift::sim
