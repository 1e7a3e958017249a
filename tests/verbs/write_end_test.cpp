// A program may poll a word of a WRITE, with no verbs call.
#include <algorithm>
#include <atomic>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// Returns how often the word at `flag` was seen torn, or ahead of one before it.
int count_early_flags(std::size_t size, std::size_t flag, std::uint8_t rounds) {
  Pair pair;
  auto* words = reinterpret_cast<std::uint64_t*>(pair.b.bytes.data());
  const auto load = [&](std::size_t index) {
    return std::atomic_ref{words[index]}.load(std::memory_order_acquire);
  };
  std::atomic<std::uint8_t> checked = 0;
  std::atomic<int> faults = 0;
  // Each round fills the range with its number, and the next waits until it has been looked at.
  const std::jthread target{[&](const std::stop_token& stop) {
    for (unsigned polls = 1; !stop.stop_requested(); ++polls) {
      const std::uint64_t last = load(flag);
      const auto round = static_cast<std::uint8_t>(last);
      if (last != round * 0x0101010101010101U) ++faults;
      if (polls % 4096 == 0) std::this_thread::yield();
      if (round == checked) continue;
      for (std::size_t index = flag; index-- > 0;) faults += load(index) != last ? 1 : 0;
      checked = round;
    }
  }};
  for (std::uint8_t round = 1; round <= rounds; ++round) {
    std::ranges::fill(pair.a.bytes, round);
    REQUIRE(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, size)) == IBV_WC_SUCCESS);
    REQUIRE(eventually([&] { return checked == round; }));
  }
  return faults;
}

TEST_CASE("a WRITE's last aligned word appears whole and after the rest", "[transfer][unpinned]") {
  const std::size_t size = GENERATE(64U, 4104U, 60000U);
  CHECK(count_early_flags(size, size / 8 - 1, 60) == 0);
}

/// NCCL announces up to eight buffers in one WRITE, and polls the sixth word of each entry.
TEST_CASE("the words of a short WRITE appear in order", "[transfer][unpinned]") {
  const std::size_t size = GENERATE(64U, 128U, 512U);
  CHECK(count_early_flags(size, 5, 200) == 0);
}

}  // namespace
}  // namespace verbs_test
