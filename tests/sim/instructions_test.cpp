// Steady streams, whose instructions tests/system/test_project.py counts under callgrind.
#include <fmt/format.h>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

void stream_in_bursts(std::uint32_t message_size, int bursts) {
  constexpr int messages_in_a_burst = 32;
  Pair pair{{.size = message_size}};
  for (int burst = 0; burst < bursts; ++burst) pair.stream(IBV_WR_RDMA_WRITE, messages_in_a_burst);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.channel().open);
  CHECK(pair.a.rc().rc_resent == 0);
  fmt::print("{} packets\n", pair.a.rc().rc_sent);
}

TEST_CASE("a stream of small WRITEs", "[engine]") { stream_in_bursts(8, 300); }
TEST_CASE("a stream of large WRITEs", "[engine]") { stream_in_bursts(64 << 10, 20); }

}  // namespace
}  // namespace spindrift::sim
