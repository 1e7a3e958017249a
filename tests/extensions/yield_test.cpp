// What happens while an empty poll has given its CPU away.
#include <sys/syscall.h>
#include <unistd.h>

#include <functional>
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
  during_next_yield = [&] { pair.b.move_to(IBV_QPS_ERR); };
  ibv_wc completion{};
  // With the engine in process, only some empty polls yield.
  int found = 0;
  for (int polls = 0; during_next_yield && polls < 100'000; ++polls) {
    found = ibv_poll_cq(pair.b.receive_cq.get(), 1, &completion);
  }
  REQUIRE(!std::exchange(during_next_yield, nullptr));
  CHECK(found == 1);
  CHECK(completion.status == IBV_WC_WR_FLUSH_ERR);
}

}  // namespace
}  // namespace verbs_test
