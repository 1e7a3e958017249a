#include "fabric/fabric.hpp"

#include <algorithm>

#include "sim/heap_pool.hpp"
#include "support/catch.hpp"
#include "wire/segment.hpp"

namespace spindrift::fabric {
namespace {

struct Arrival {
  Instant at;
  std::uint32_t number = 0;
  bool intact = false;
  bool marked = false;
};

/// Hosts 1 and up send numbered frames to host 0.
class Bench {
 public:
  explicit Bench(const Conditions& conditions) : fabric_(conditions, pool_, 1, now_) {
    for (std::uint32_t host = 0; host < 4; ++host) fabric_.add_host(wire::IpAddress::v4(host));
  }

  const Counters& counters() const { return fabric_.counters(); }

  const Switches& switches() const { return fabric_.switches().value(); }

  void send(std::uint32_t count, std::uint32_t ports, std::uint32_t from = 1) {
    const wire::FrameTemplate route{{.source = wire::IpAddress::v4(from),
                                     .destination = wire::IpAddress::v4(0),
                                     .traffic_class = wire::ecn_capable}};
    for (std::uint32_t number = 0; number < count; ++number) {
      wire::Packet packet = pool_.copy_of(std::vector<std::uint8_t>(1168));  // 1250 on the wire
      wire::wrap_payload(packet, {.bth = {.psn = wire::Psn{number}}});
      route.complete(packet, static_cast<std::uint16_t>(number % ports));
      fabric_.send(HostId{from}, packet, now_);
    }
  }

  std::vector<Arrival> drain() {
    std::vector<Arrival> arrivals;
    for (Instant next = now_; next != never; next = fabric_.next_deadline()) {
      fabric_.advance(now_ = next);
      while (fabric_.has_arrival(HostId{0})) {
        const wire::Packet packet = fabric_.take_arrival(HostId{0});
        Arrival& arrival = arrivals.emplace_back(Arrival{now_});
        if (const auto frame = wire::parse_frame(packet.bytes())) {
          arrival = {now_, wire::read_bth(frame->body.data()).psn.value(), frame->has_valid_icrc(),
                     frame->envelope.is_marked()};
        }
      }
    }
    return arrivals;
  }

 private:
  Instant now_{1s};
  sim::HeapPool pool_;
  Fabric fabric_;
};

TEST_CASE("one five-tuple keeps one path and its order; many spread and reorder", "[fabric]") {
  const std::uint32_t ports = GENERATE(1U, 500U);
  Bench bench{{.delay = 20us, .jitter = 50us}};
  bench.send(1000, ports);
  const auto arrivals = bench.drain();
  REQUIRE(arrivals.size() == 1000);
  CHECK(std::ranges::is_sorted(arrivals, {}, &Arrival::number) == (ports == 1));
  CHECK(std::ranges::count(bench.counters().frames_by_path, 0) == (ports == 1 ? 15 : 0));
  CHECK(arrivals.front().at >= Instant{1s + 20us});
  CHECK(arrivals.back().at <= Instant{1s + 70us});
}

TEST_CASE("loss, duplication and corruption happen as often as asked", "[fabric]") {
  Bench bench{{.loss = 0.2, .duplication = 0.1, .corruption = 0.05}};
  bench.send(10'000, 64);
  const auto arrivals = bench.drain();
  const Counters& counters = bench.counters();
  CHECK(arrivals.size() == 10'000 - counters.lost + counters.duplicated);
  CHECK((counters.lost > 1850 && counters.lost < 2150));
  CHECK((counters.duplicated > 700 && counters.duplicated < 900));
  const auto damaged = std::ranges::count(arrivals, false, &Arrival::intact);
  CHECK((damaged > 360 && damaged < 520));
}

TEST_CASE("a failed path loses all of its frames and no others", "[fabric]") {
  Bench bench{{.failures = {{3, 0s}, {4, 1h}}}};
  bench.send(1000, 500);
  CHECK(bench.counters().frames_by_path[3] > 0);
  CHECK(bench.drain().size() == 1000 - bench.counters().frames_by_path[3]);
}

TEST_CASE("a link has its rate, and an overloaded one marks and then drops", "[fabric]") {
  Bench bench{{.rate = BitRate::gigabits(10)}};
  bench.send(1000, 64);
  const auto alone = bench.drain();
  CHECK(std::chrono::abs(alone.back().at - Instant{1s + 1001us}) < 2us);
  CHECK(bench.counters().marked + bench.counters().overflowed == 0);

  for (std::uint32_t host = 1; host < 4; ++host) bench.send(1000, 64, host);
  const auto crowded = bench.drain();
  CHECK(bench.counters().overflowed == 3000 - crowded.size());
  CHECK((crowded.size() > 1450 && crowded.size() < 1550));  // the link's 1000, and its queue's 500
  CHECK_FALSE(crowded.front().marked);
  CHECK((crowded[1000].marked && crowded[1000].intact));
  CHECK_FALSE(crowded.back().marked);  // it leaves no queue behind
}

TEST_CASE("each link of a tree adds its delay, and flows spread over its top", "[fabric]") {
  const auto kind = GENERATE(Topology::Kind::leaf_spine, Topology::Kind::fat_tree);
  Bench bench{{.rate = BitRate::gigabits(10),
               .delay = 5us,
               .topology = {kind, 4, 1, kind == Topology::Kind::fat_tree ? 2U : 0U, 2}}};
  bench.send(1000, 500, 3);
  const auto arrivals = bench.drain();
  REQUIRE(arrivals.size() == 1000);
  const int links = kind == Topology::Kind::fat_tree ? 6 : 4;
  CHECK(std::chrono::abs(arrivals.front().at - Instant{1s + links * 6us}) < 10ns);
  const auto by_switch = bench.switches().bytes_by_top_switch();
  CHECK(std::ranges::count_if(by_switch, [](std::uint64_t bytes) { return bytes > 250'000; }) ==
        links - 2);
}

TEST_CASE("a queue gets half of a shared buffer, and with PFC nothing is lost", "[fabric]") {
  const bool pfc = GENERATE(false, true);
  Bench bench{{.rate = BitRate::gigabits(10),
               .delay = 1us,
               .topology = {Topology::Kind::star, 4},
               .switching = {.buffer = 100 * 1250, .pfc = pfc}}};
  for (std::uint32_t host = 1; host < 4; ++host) bench.send(1000, 64, host);
  const auto arrivals = bench.drain();
  CHECK((bench.counters().pauses > 0) == pfc);
  CHECK(std::abs(std::ssize(arrivals) - (pfc ? 3000 : 1050)) <= (pfc ? 0 : 2));
  CHECK(arrivals.back().at < Instant{1s + std::ssize(arrivals) * 1us + 5us});  // never idle
}

TEST_CASE("a link is dead or slow only for its time", "[fabric]") {
  const Cable cable = Cable::parse("leaf0-host1").value();
  Bench bench{
      {.rate = BitRate::gigabits(10),
       .faults = {{cable, 100us, 200us, 1}, {cable, 300us, 400us, 0, BitRate::gigabits(1)}}}};
  bench.send(1000, 64);
  const auto arrivals = bench.drain();
  CHECK(std::abs(std::ssize(arrivals) - 900) <= 1);
  CHECK(std::chrono::abs(arrivals.back().at - Instant{1s + 1091us}) < 10us);
}

TEST_CASE("a link sums its claims until they are withdrawn or lapse", "[fabric]") {
  Claims claims;
  const Instant start{1s};
  claims.note(1, {7, BitRate{1e3}, 10}, start, 1ms);
  claims.note(2, {7, BitRate{2e3}, 20}, start, 1ms);
  claims.note(2, {7, BitRate{4e3}, 40}, start + 900us, 1ms);
  CHECK((claims.guarantees() == BitRate{5e3} && claims.windows() == 50));
  claims.note(3, {}, start + 1500us, 1ms);
  CHECK(claims.windows() == 40);
  claims.note(2, {7}, start + 1500us, 1ms);
  CHECK((claims.guarantees() == BitRate{0} && claims.windows() == 0));
}

}  // namespace
}  // namespace spindrift::fabric
