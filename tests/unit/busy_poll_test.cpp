#include "runtime/busy_poll.hpp"

#include "support/catch.hpp"

namespace spindrift::control {
namespace {

/// A core whose work comes at intervals, and whose yields each take the same time.
class Core {
 public:
  struct Tally {
    int sleeps = 0;
    Duration polled{};
    Duration elapsed{};
  };

  Tally run(int bursts, Duration gap, Duration yield = 1us) {
    Tally tally;
    const Instant start = now_;
    for (int burst = 0; burst < bursts; ++burst) {
      policy_.on_work();
      const Instant next_work = now_ + gap;
      for (policy_.on_idle(now_); policy_.is_polling();) {
        policy_.on_yielded(now_, now_ + yield);
        now_ += yield;
        tally.polled += yield;
        if (now_ >= next_work) break;
        policy_.on_idle(now_);
      }
      if (now_ < next_work) ++tally.sleeps;
      now_ = std::max(now_, next_work);
    }
    tally.elapsed = now_ - start;
    return tally;
  }

 private:
  runtime::BusyPoll policy_;
  Instant now_{1s};
};

TEST_CASE("a core that has had no work does not poll", "[busy-poll]") {
  runtime::BusyPoll policy;
  policy.on_idle(Instant{1s});
  CHECK(!policy.is_polling());
}

TEST_CASE("a core stays awake through a quick exchange and its odd pause", "[busy-poll]") {
  Core core;
  for (int round = 0; round < 10; ++round) {
    CHECK(core.run(100, 20us).sleeps == 0);
    const Core::Tally pause = core.run(1, 1s);
    CHECK(pause.sleeps == 1);
    CHECK(pause.polled == runtime::BusyPoll::window);
  }
}

TEST_CASE("sparse traffic is not polled for, until it quickens", "[busy-poll]") {
  Core core;
  const Core::Tally sparse = core.run(10'000, GENERATE(Duration{400us}, Duration{10ms}));
  CHECK(sparse.polled < sparse.elapsed / 100);
  CHECK(core.run(1000, 20us).sleeps <= 64);
}

TEST_CASE("a thread that never yields costs little, and polling resumes once it has gone",
          "[busy-poll]") {
  Core core;
  const Core::Tally crowded = core.run(200'000, 50us, 4ms);
  CHECK(crowded.polled < crowded.elapsed / 100);
  core.run(21'000, 50us);
  CHECK(core.run(1000, 50us).sleeps == 0);
}

TEST_CASE("a lone stall suspends polling only briefly", "[busy-poll]") {
  Core core;
  for (int round = 0; round < 10; ++round) {
    core.run(1, 50us, runtime::BusyPoll::min_stall);
    const int sleeps = core.run(1000, 50us).sleeps;
    CHECK(sleeps > 0);
    CHECK(sleeps <= 100);
  }
}

}  // namespace
}  // namespace spindrift::control
