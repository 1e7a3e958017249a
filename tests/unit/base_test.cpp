#include <algorithm>
#include <list>
#include <map>

#include "base/flat_index.hpp"
#include "base/quantity.hpp"
#include "base/random.hpp"
#include "base/sequence.hpp"
#include "base/timer.hpp"
#include "support/catch.hpp"

namespace spindrift {
namespace {

TEST_CASE("quantities are read however they are spelt", "[base]") {
  for (const char* text : {"20us", "20 US", "20 \u00b5s", "20\u03bcs", "0.02ms", "20000ns"}) {
    CHECK(parse_duration(text) == Duration{20us});
  }
  for (const char* text : {"10G", "10g", "10 Gbit/s", "10Gbps", "10000M", "0.01T", "10 Gb/s"}) {
    CHECK(parse_rate(text).value().bits_per_second() == 1e10);
  }
  CHECK(parse_duration("0") == Duration{});
  CHECK(parse_percentage("0.5 %") == 0.005);
  CHECK(parse_percentage("100%") == 1);
}

TEST_CASE("ambiguous and impossible quantities are refused", "[base]") {
  for (const char* text : {"", "20", "-1us", "us", "1e30s", "nans", "20usx", "1,5ms"}) {
    CHECK_FALSE(parse_duration(text).has_value());
  }
  for (const char* text : {"10", "0", "0G", "10GB/s", "10GB", "infG"}) {
    CHECK_FALSE(parse_rate(text).has_value());
  }
  for (const char* text : {"1", "0.01", "101%", "-1%", "%"}) {
    CHECK_FALSE(parse_percentage(text).has_value());
  }
  for (const char* text : {"", "-1", "1.5", "4x", "99999999999999999999"}) {
    CHECK_FALSE(parse_count(text).has_value());
  }
}

TEST_CASE("serial numbers wrap and positions do not", "[base]") {
  using Position = Ordinal<struct Tag>;
  CHECK(Serial<24>{0xffffff} + 2 == Serial<24>{1});
  CHECK(Serial<24>{1}.steps_from(Serial<24>{0xffffff}) == 2);
  CHECK(Serial<24>{1}.at_or_after(Position{0x2ffffff}) == Position{0x3000001});
  CHECK(Serial<32>{3}.at_or_after(Position{0xfffffffe}) == Position{0x100000003});
  CHECK((Serial<32>{0} - 1).steps_from(Serial<32>{0}) >= Serial<32>::half);
}

class Alarm final : public Timer {
 public:
  Alarm(TimerQueue& queue, std::vector<Instant>& log) : Timer(queue), log_(log) {}
  void set(Instant deadline) {
    earliest = std::min(earliest, deadline);
    wake_by(deadline);
  }

  Instant earliest = never;

 private:
  void on_timer(Instant /*now*/) override { log_.push_back(earliest); }

  std::vector<Instant>& log_;
};

TEST_CASE("timers fire once, earliest first, unless destroyed", "[base]") {
  Random random{1};
  TimerQueue queue;
  std::vector<Instant> fired;
  std::list<Alarm> alarms;
  for (int count = 0; count < 500; ++count) alarms.emplace_back(queue, fired);
  for (int round = 0; round < 3; ++round) {
    for (Alarm& alarm : alarms) alarm.set(Instant{random.up_to(1s)});
    alarms.remove_if([&](const Alarm& /*alarm*/) { return random.chance(0.2); });
  }
  std::vector<Instant> expected;
  for (const Alarm& alarm : alarms) expected.push_back(alarm.earliest);
  std::ranges::sort(expected);

  CHECK_FALSE(queue.fire(expected.front() - 1ns));
  CHECK(queue.fire(Instant{1s}));
  CHECK(fired == expected);
  CHECK(queue.next_deadline() == never);
}

TEST_CASE("a flat index agrees with a map", "[base]") {
  const std::uint32_t keys = GENERATE(6U, 100U, 5000U);
  Random random{1};
  std::vector<int> items(keys);
  std::map<std::uint32_t, int*> model;
  FlatIndex<std::uint32_t, int> index;
  for (int step = 0; step < 50'000; ++step) {
    const std::uint32_t key = random.below(keys);
    if (random.chance(0.7)) {
      REQUIRE(index.insert(key, items[key]) == model.emplace(key, &items[key]).second);
    } else {
      index.erase(key);
      model.erase(key);
    }
    const std::uint32_t other = random.below(keys);
    REQUIRE(index.find(other) == (model.contains(other) ? model[other] : nullptr));
  }
  CHECK(index.size() == model.size());
}

}  // namespace
}  // namespace spindrift
