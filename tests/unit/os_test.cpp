#include <pthread.h>

#include <csignal>
#include <thread>

#include "os/poller.hpp"
#include "os/socket.hpp"
#include "support/catch.hpp"

namespace spindrift::os {
namespace {

// DPDK's TAP driver raises a signal for each frame, and profilers do so all the time.
TEST_CASE("a wait ends on time although signals keep coming", "[os]") {
  const auto usual = std::signal(SIGUSR1, [](int) {});
  {
    const std::jthread pester{[target = ::pthread_self()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(100us))
        ::pthread_kill(target, SIGUSR1);
    }};
    const auto [near, far] = socket_pair();
    const auto start = std::chrono::steady_clock::now();
    CHECK(!wait_readable(near, 300ms));
    CHECK(!has_hung_up(near.get(), 300ms));
    CHECK(std::chrono::steady_clock::now() - start >= 600ms);
  }
  std::signal(SIGUSR1, usual);
}

}  // namespace
}  // namespace spindrift::os
