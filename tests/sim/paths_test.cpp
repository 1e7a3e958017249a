// Path policies and telemetry, between real engines on a leaf-spine fabric.
#include <deque>
#include <map>
#include <set>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

using fabric::Tier;
using spray::PathPolicy;

constexpr BitRate host_rate = BitRate::gigabits(25);
constexpr fabric::Cable first_spine{{Tier::leaf, 0}, {Tier::spine, 0}};

fabric::Conditions spines(std::uint32_t hosts, std::uint32_t count) {
  return {.rate = host_rate,
          .delay = 2us,
          .topology = {fabric::Topology::Kind::leaf_spine, hosts, hosts / 2, 0, count}};
}

PairOptions under(const char* algorithm) {
  return {.fabric = spines(2, 8), .algorithm = congestion::find_algorithm(algorithm).value()};
}

/// Of what the spines carry during a stream.
double share_of_first_spine(Pair& pair, int count) {
  const auto before = pair.world.fabric().switches()->bytes_by_top_switch();
  pair.stream(IBV_WR_RDMA_WRITE, count);
  const auto after = pair.world.fabric().switches()->bytes_by_top_switch();
  double all = 0;
  for (std::size_t at = 0; at < after.size(); ++at)
    all += static_cast<double>(after[at] - before[at]);
  return static_cast<double>(after[0] - before[0]) / all;
}

TEST_CASE("a connection starts though half of the paths are dead", "[paths]") {
  for (std::uint64_t seed = 1; seed <= 500; ++seed) {
    Pair pair{{.fabric = {.paths = 4, .failures = {{1, 0s}, {2, 0s}}}, .size = 4096, .seed = seed}};
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 4096);
    CAPTURE(seed);
    REQUIRE(pair.await() == IBV_WC_SUCCESS);
  }
}

TEST_CASE("each policy uses the source ports that it should", "[paths]") {
  const std::vector<std::uint16_t> pinned{49152, 50000, 65520};
  const PathPolicy policy =
      GENERATE(PathPolicy::adaptive, PathPolicy::oblivious, PathPolicy::single, PathPolicy::pinned);
  PairOptions options = under("nscc");
  options.paths = {policy, policy == PathPolicy::pinned ? pinned : std::vector<std::uint16_t>{}};
  Pair pair{options};
  std::map<std::uint16_t, int> by_port;
  pair.world.set_tap([&](const wire::Frame& frame) {
    if (wire::carries_rc(frame.body[0])) ++by_port[frame.envelope.source_port];
    return true;
  });
  pair.stream(IBV_WR_RDMA_WRITE, 40);
  CHECK(by_port.size() == (policy == PathPolicy::single   ? 1
                           : policy == PathPolicy::pinned ? 3
                                                          : 64));
  for (const auto& [port, count] : by_port) {
    if (policy == PathPolicy::oblivious) CHECK(std::abs(count - by_port.begin()->second) <= 1);
    if (policy == PathPolicy::pinned) CHECK(std::ranges::count(pinned, port) == 1);
  }
}

TEST_CASE("every policy gets through when a link dies", "[paths]") {
  const PathPolicy policy =
      GENERATE(PathPolicy::adaptive, PathPolicy::oblivious, PathPolicy::single);
  const char* algorithm = GENERATE("nscc", "ufab");
  std::uint64_t lost = 0;
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    CAPTURE(policy, algorithm, seed);
    PairOptions options = under(algorithm);
    options.seed = seed;
    options.fabric = spines(2, 3);
    options.fabric.faults = {{.cable = first_spine, .from = 20ms + 200us, .loss = 1}};
    options.paths.policy = policy;
    Pair pair{options};
    CHECK(pair.stream(IBV_WR_RDMA_WRITE, 50) < 50ms);  // far from RC's timeout
    CHECK(pair.a.bytes == pair.b.bytes);
    lost += pair.world.fabric().counters().lost_on_failed_path;
  }
  CHECK(lost > 0);
}

TEST_CASE("a lossy or a slow path is retired, and probed back", "[paths]") {
  PairOptions options = under("nscc");
  options.fabric.faults = {GENERATE(fabric::LinkFault{first_spine, 0s, 80ms, 0.1},
                                    fabric::LinkFault{first_spine, 0s, 80ms, 0, {}, 200us})};
  Pair pair{options};
  pair.stream(IBV_WR_RDMA_WRITE, 1500);
  CHECK(pair.a.spray().paths_retired >= 4);
  const double while_bad = share_of_first_spine(pair, 1000);
  REQUIRE(pair.world.now() < Instant{1s + 80ms});
  pair.stream(IBV_WR_RDMA_WRITE, 4000);
  CHECK(pair.a.channel().paths_retired == 0);
  CHECK(share_of_first_spine(pair, 1000) > 2 * while_bad);
}

TEST_CASE("probes follow the data's paths, and bring telemetry to every core", "[paths]") {
  PairOptions options = under("hpcc");
  options.cores = GENERATE(1, 3);
  Pair pair{options};
  Application::QueuePair sender{pair.a.application};  // on the second core, if there is one
  Application::QueuePair receiver{pair.b.application};
  connect(sender, receiver);
  pair.world.run_for(1ms);
  std::set<std::uint16_t> data_ports;
  int surveys = 0;
  pair.world.set_tap([&](const wire::Frame& frame) {
    if (wire::carries_rc(frame.body[0])) data_ports.insert(frame.envelope.source_port);
    if (wire::find_telemetry(frame))
      surveys += static_cast<int>(data_ports.count(frame.envelope.source_port));
    return true;
  });
  for (int count = 0; count < 200; ++count) {
    pair.a.post(sender, IBV_WR_RDMA_WRITE, pair.b, 64 << 10);
    REQUIRE(pair.await(sender) == IBV_WC_SUCCESS);
  }
  CHECK(surveys > 100);
  CHECK(pair.a.total("spray_telemetry_fallbacks") + pair.b.total("rx_icrc_errors") == 0);
}

TEST_CASE("without telemetry a channel falls back, and the device says so once", "[paths]") {
  PairOptions options = under(GENERATE("hpcc", "ufab"));
  const std::string cause = GENERATE("silent switches", "a firewall", "an earlier peer");
  CAPTURE(cause);
  options.fabric.switching.telemetry = cause != "silent switches";
  std::vector<std::string> notices;
  HostOptions host = options.device();
  host.device.notify = [&](const std::string& notice) { notices.push_back(notice); };
  World world{options.fabric, 1};
  Side a{world, host, 8 << 20};
  Side b{world, PairOptions{}.device(), 8 << 20};
  world.set_tap([&](const wire::Frame& frame) {
    if (cause == "an earlier peer" && frame.body[0] == wire::ud_send_only) {
      wire::Packet greeting = world.pool().copy_of(frame.body);
      greeting.data()[wire::bth_size + 8 + 51] = 0;
      wire::FrameTemplate{frame.envelope}.complete(greeting, frame.envelope.source_port);
      (frame.envelope.source == a.host.address() ? a.host : b.host).inject(greeting);
      return false;
    }
    return cause == "silent switches" || !wire::find_telemetry(frame);
  });
  for (const std::uint8_t traffic_class : std::array<std::uint8_t, 2>{0, 32}) {
    Application::QueuePair sender{a.application};
    Application::QueuePair receiver{b.application};
    connect(sender, receiver, {.traffic_class = traffic_class});
    world.run_for(1ms);
    for (const Duration limit : {100ms, 3ms}) {  // the second time, at the link's rate
      a.post(sender, IBV_WR_RDMA_WRITE, b, 8 << 20);
      CHECK(await(world, sender, limit) == IBV_WC_SUCCESS);
    }
  }
  CHECK(a.spray().telemetry_fallbacks == 2);
  REQUIRE(notices.size() == 1);
  CHECK(notices.front().ends_with("so nscc is used there"));
}

TEST_CASE("ufab moves a tenant off a link that cannot keep its guarantee", "[paths]") {
  std::uint64_t moves = 0;
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    CAPTURE(seed);
    HostOptions host = under("ufab").device();
    host.device.weight = 60;
    World world{spines(4, 2), seed};
    std::deque<Side> sides;
    while (sides.size() < 4) sides.emplace_back(world, host, 16 << 20);
    for (const int at : {0, 1}) connect(sides[at].qp, sides[at + 2].qp);
    world.run_for(1ms);
    const Instant start = world.now();
    for (const int at : {0, 1}) sides[at].post(IBV_WR_RDMA_WRITE, sides[at + 2], 16 << 20);
    for (const int at : {0, 1}) {
      CHECK(await(world, sides[at].qp) == IBV_WC_SUCCESS);
      moves += sides[at].spray().path_moves;
    }
    CHECK(world.now() - start < scaled(host_rate.time_for(16 << 20), 1 / 0.6));
  }
  CHECK(moves > 0);
}

}  // namespace
}  // namespace spindrift::sim
