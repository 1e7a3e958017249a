// Engines with several cores, whose frames arrive on any of their queues.
#include <deque>
#include <set>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

using QueuePairs = std::deque<Application::QueuePair>;

TEST_CASE("traffic to one peer uses all cores at both ends, whichever queue it arrives on",
          "[cores]") {
  constexpr std::size_t count = 12;
  constexpr std::uint32_t piece = 256 << 10;
  const bool spray = GENERATE(true, false);
  World world{{.delay = 10us, .jitter = 5us, .loss = 0.005}, 1};
  Side a{world, PairOptions{.spray = spray, .cores = 4}.device(), count * piece};
  Side b{world, PairOptions{.spray = spray, .cores = 3}.device(), count * piece};
  a.fill(world.random());
  std::size_t misdirected = 0;
  std::size_t on_another_queue = 0;
  world.set_tap([&](const wire::Frame& frame) {
    if (frame.envelope.destination == b.host.address() &&
        mix_bits(frame.envelope.source_port) % 3 != wire::receiver_of(frame))
      ++on_another_queue;
    const wire::Bth bth = wire::read_bth(frame.body.data());
    const bool names_a_qp =
        bth.opcode < wire::channel_opcode::tombstone && bth.opcode != wire::ud_send_only;
    if (names_a_qp &&
        wire::core_of_port(frame.envelope.source_port) != wire::core_of(bth.destination))
      ++misdirected;
    return true;
  });
  QueuePairs senders;
  QueuePairs receivers;
  while (senders.size() < count)
    connect(senders.emplace_back(a.application), receivers.emplace_back(b.application));
  world.run_for(20ms);

  for (std::size_t index = 0; index < count; ++index)
    a.post(senders[index], IBV_WR_RDMA_WRITE, b, piece, index * piece);
  for (Application::QueuePair& sender : senders) CHECK(await(world, sender) == IBV_WC_SUCCESS);
  CHECK(a.bytes == b.bytes);
  CHECK(misdirected == 0);
  CHECK(on_another_queue >= 2 * piece / 4096);
  CHECK(b.total("handed_over") <= on_another_queue);
  CHECK(b.total("handed_over") + world.fabric().counters().lost >= on_another_queue);
  CHECK((a.total("spray_sent") > 0) == spray);
  for (const auto& slice : a.host.device().slices()) {
    CHECK(slice->transport_counters().rc_sent >= 3 * piece / 4096);
    CHECK(slice->endpoint().status().size() == (spray ? 3 : 0));
  }
  for (const auto& slice : b.host.device().slices())
    CHECK(slice->transport_counters().rx_write_requests == 4);
}

TEST_CASE("a reset finds the core whose channel it ends", "[cores]") {
  World world{{.delay = 10us}, 1};
  Side a{world, PairOptions{.cores = 2}.device(), 4096};
  Host& other = world.add_host({.cores = 2});
  Application::QueuePair sender{a.application};
  REQUIRE(wire::core_of(wire::Qpn{sender.number()}) == 1);
  {
    Application application{world, other};
    Application::QueuePair receiver{application};
    connect(sender, receiver);
    world.run_for(20ms);
  }
  other.restart();
  a.post(sender, IBV_WR_RDMA_WRITE, a, 64);
  world.run_for(1ms);
  CHECK(a.host.device().slices()[1]->endpoint().counters().channel_restarts == 1);
}

}  // namespace
}  // namespace spindrift::sim
