#include "congestion/dcqcn.hpp"

#include <cmath>
#include <set>

#include "congestion/none.hpp"
#include "congestion/pacer.hpp"
#include "support/catch.hpp"

namespace spindrift::congestion {
namespace {

constexpr Instant start{1s};
constexpr LineProfile profile{.rate = BitRate::gigabits(40)};

bool sends_at(const Dcqcn& dcqcn, double gigabits) {
  const double actual = dcqcn.pacing_rate().value_or(profile.rate).bits_per_second() / 1e9;
  UNSCOPED_INFO(actual << " Gbit/s");
  return std::abs(actual - gigabits) < 1e-6;
}

TEST_CASE("DCQCN cuts by half of alpha, at most once in 50 us", "[dcqcn]") {
  Dcqcn dcqcn{profile};
  CHECK_FALSE(dcqcn.pacing_rate());
  dcqcn.on_congestion_notice(start);
  dcqcn.on_congestion_notice(start + 49us);
  CHECK(sends_at(dcqcn, 20));
  dcqcn.on_acknowledgement({.now = start + 50us, .bytes = 1, .marked_bytes = 1});
  CHECK(sends_at(dcqcn, 10));

  // Alpha has had 2000 periods to fade, and the rate to recover.
  dcqcn.on_congestion_notice(start + 50us + 2000 * 55us);
  CHECK(sends_at(dcqcn, 40 * (1 - std::pow(255.0 / 256, 2000) / 2)));
}

TEST_CASE("DCQCN recovers fast, then additively, then by hyper steps", "[dcqcn]") {
  Dcqcn dcqcn{profile};
  dcqcn.on_congestion_notice(start);
  const Instant cut = start + 50us;
  dcqcn.on_congestion_notice(cut);
  double target = 20;
  double current = 10;
  for (int stage = 1; stage <= 6; ++stage) {
    dcqcn.on_time(cut + stage * 55us);
    if (stage >= 5) target += 0.04;
    CHECK(sends_at(dcqcn, current = (current + target) / 2));
  }
  for (int stage = 1; stage <= 6; ++stage) {
    dcqcn.on_sent(10'000'000);
    target += stage > 5 ? 0.2 : 0.04;
    CHECK(sends_at(dcqcn, current = (current + target) / 2));
  }
  dcqcn.on_time(cut + 1h);
  CHECK_FALSE(dcqcn.pacing_rate());
}

TEST_CASE("DCQCN has a least rate, and a window of twice the path", "[dcqcn]") {
  Dcqcn dcqcn{profile};
  for (int count = 0; count < 100; ++count) dcqcn.on_congestion_notice(start + count * 50us);
  CHECK(sends_at(dcqcn, 0.01));
  CHECK(dcqcn.window() == 500'000);
  dcqcn.on_acknowledgement({.now = start, .round_trip = 1ms});
  dcqcn.on_acknowledgement({.now = start, .round_trip = 5ms});
  CHECK(dcqcn.window() == 10'000'000);
}

TEST_CASE("the pacer keeps its rate when polled late, and saves up no more than that", "[dcqcn]") {
  None steady{profile, {.rate = BitRate::gigabits(8)}};
  Pacer pacer{steady, 50us};
  const Duration interval = GENERATE(Duration{100ns}, Duration{7us}, Duration{45us});
  Bytes sent = 0;
  for (Instant now = start; now < start + 10ms; now += interval) {
    for (pacer.refill(now); pacer.credit() > 0; sent += 1000) pacer.spend(1000);
    REQUIRE(pacer.deadline() > now);
  }
  CHECK(std::abs(sent - 10'000'000) <= 51'000);
  pacer.refill(start + 1s);
  CHECK(pacer.credit() <= 50'002);
}

TEST_CASE("at any rate, the pacer lets a packet go within 16 ms, out of step with others",
          "[dcqcn]") {
  None crawling{profile, {.rate = BitRate{1e-9}}};
  Pacer pacer{crawling, 0us};
  std::set<Duration> gaps;
  for (Instant now = start; gaps.size() < 100 && now < start + 10s; now = pacer.deadline()) {
    pacer.refill(now);
    REQUIRE(pacer.credit() > 0);
    pacer.spend(4096);
    gaps.insert(pacer.deadline() - now);
  }
  CHECK((*gaps.begin() >= 4ms && *gaps.begin() < 6ms));
  CHECK((*gaps.rbegin() > 14ms && *gaps.rbegin() <= 16ms));
}

TEST_CASE("a punctual host's pacer spaces packets to the nanosecond", "[dcqcn]") {
  None steady{profile, {.rate = BitRate::gigabits(7)}};
  Pacer pacer{steady, 0us};
  Instant now = start;
  for (int count = 0; count < 7000; ++count) {
    pacer.refill(now);
    REQUIRE((pacer.credit() > 0 && pacer.credit() < 1000));
    pacer.spend(1000);
    REQUIRE(std::chrono::abs(pacer.deadline() - now - 1143ns) <= 1ns);
    now = pacer.deadline();
  }
  CHECK(std::chrono::abs(now - start - 8ms) <= 2ns);
}

}  // namespace
}  // namespace spindrift::congestion
