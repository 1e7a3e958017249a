// Steady streams, whose instructions tests/system/test_project.py counts under callgrind.
#include <fmt/format.h>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

void stream_in_bursts(std::uint32_t message_size, int bursts, PairOptions options = {}) {
  constexpr int messages_in_a_burst = 32;
  options.size = message_size;
  Pair pair{options};
  for (int burst = 0; burst < bursts; ++burst) pair.stream(IBV_WR_RDMA_WRITE, messages_in_a_burst);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.channel().open);
  CHECK(pair.a.rc().rc_resent == 0);
  fmt::print("{} packets\n", pair.a.rc().rc_sent);
}

TEST_CASE("a stream of small WRITEs", "[engine]") { stream_in_bursts(8, 300); }
TEST_CASE("a stream of large WRITEs", "[engine]") { stream_in_bursts(64 << 10, 20); }
TEST_CASE("a stream of segmented WRITEs", "[engine]") {
  stream_in_bursts(64 << 10, 20,
                   {.connection = {.mtu = IBV_MTU_1024}, .frame_limit = 1500, .takes_runs = true});
}

}  // namespace
}  // namespace spindrift::sim
