// When an empty poll gives its CPU away, and what happens meanwhile.
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "verbs/fixture.hpp"

namespace {
thread_local std::function<void()> during_next_yield;
}  // namespace

/// The provider's calls come here in place of libc.
extern "C" [[gnu::visibility("default")]] int sched_yield() noexcept {
  if (during_next_yield) std::exchange(during_next_yield, nullptr)();
  return static_cast<int>(::syscall(SYS_sched_yield));
}

namespace verbs_test {
namespace {

TEST_CASE("a poll finds what has completed while it yielded", "[yield]") {
  const Pair pair;
  pair.b.receive({});
  REQUIRE(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, 8)) == IBV_WC_SUCCESS);
  during_next_yield = [&] { pair.b.move_to(IBV_QPS_ERR); };
  ibv_wc completion{};
  int found = 0;
  for (int polls = 0; during_next_yield && polls < 100'000; ++polls) {
    found = ibv_poll_cq(pair.b.receive_cq.get(), 1, &completion);
  }
  REQUIRE(!std::exchange(during_next_yield, nullptr));
  CHECK(found == 1);
  CHECK(completion.status == IBV_WC_WR_FLUSH_ERR);
}

/// Returns whether any of many empty polls has yielded. The yield takes `time`.
bool yields(const End& end, const std::function<void()>& between,
            std::chrono::milliseconds time = {}) {
  during_next_yield = [time] { std::this_thread::sleep_for(time); };
  ibv_wc completion{};
  for (int polls = 0; during_next_yield && polls < 1000; ++polls) {
    if (ibv_poll_cq(end.receive_cq.get(), 1, &completion) != 0) FAIL("the queue is not empty");
    between();
  }
  return !std::exchange(during_next_yield, nullptr);
}

/// It needs the engine apart, since one in the process does its work within the poll.
TEST_CASE("an empty poll yields only if the program spins while there is traffic",
          "[yield][apart]") {
  const Pair pair;
  const auto spin = [] {};
  const auto write = [&] {
    REQUIRE(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, 8)) == IBV_WC_SUCCESS);
  };
  CHECK(!yields(pair.b, spin));
  write();
  CHECK(!yields(pair.b, [] { std::this_thread::sleep_for(std::chrono::microseconds{20}); }));
  CHECK(!yields(pair.b, [&] { ibv_req_notify_cq(pair.b.receive_cq.get(), 0); }));
  CHECK(yields(pair.b, spin, std::chrono::milliseconds{1}));
  CHECK(!yields(pair.b, spin));  // That yield has lost a time slice for nothing.
  write();
  CHECK(yields(pair.b, spin));
}

}  // namespace
}  // namespace verbs_test
