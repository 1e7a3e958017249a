#include "queue/salvage.hpp"

#include <set>

#include "base/random.hpp"
#include "engine/work_rings.hpp"
#include "queue/client_queues.hpp"
#include "support/catch.hpp"

namespace spindrift::queue {
namespace {

struct alignas(cache_line) RingMemory {
  std::array<std::byte, 4096> bytes{};
};

TEST_CASE("wherever the engine is killed, each request completes once", "[queue]") {
  constexpr std::uint32_t depth = 8;
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, srd_type);
  const CreateQueuePair wanted{.type = type, .capacity = {depth, 0, 1, 0, 0}};
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    CAPTURE(type, seed);
    Random random{seed};
    RingMemory sends;
    RingMemory completions;
    SendQueue application{sends.bytes.data(), wanted.capacity, type};
    engine::SendRing ring{sends.bytes.data(), wanted};
    ring.publish_state(IBV_QPS_RTS);
    RingProducer results{completions.bytes.data(), completion_ring_shape(32)};
    AbandonedRing left_sends{sends.bytes.data(), send_ring_shape(wanted.capacity, type)};
    AbandonedRing left_results{completions.bytes.data(), results.shape()};

    std::multiset<std::uint64_t> expected;
    std::vector<std::unique_ptr<transport::WorkRequest>> taken;
    std::uint32_t steps_to_live = random.below(60);
    const auto lives = [&] { return steps_to_live > 0 && --steps_to_live > 0; };
    for (std::uint64_t id = 0; lives();) {
      for (; taken.size() < depth; expected.insert(id++)) {
        application.add(id, IBV_WR_SEND, 0);
        REQUIRE(application.complete().error == 0);
        ring.take(*taken.emplace_back(std::make_unique<transport::WorkRequest>()));
      }
      const auto done = taken.begin() + (type == srd_type ? random.below(depth) : 0);
      const Origin origin = ring.origin_of(**done);
      const bool is_signalled = random.chance(0.7);
      if (is_signalled) {
        CompletionEntry entry{{}, 0, origin, 0};
        entry.completion.wr_id = (*done)->id;
        entry.completion.qp_num = 16;
        std::memcpy(results.claim(), &entry, sizeof entry);
        if (!lives()) break;
        set_serial(results, results.position() - 1);
        if (!lives()) break;
      } else {
        expected.erase((*done)->id);
      }
      if (origin.slot != origin.oldest) {
        stand_in(left_sends, origin.slot, origin.oldest);
        if (!lives()) break;
      }
      ring.retire(**done);
      taken.erase(done);
      if (random.chance(0.3)) results.publish();
    }

    if (const CompletionEntry* last = left_results.publish_remains())
      left_sends.retire(last->origin);
    left_sends.finish_standing_in();
    CompletionPoller poller{completions.bytes.data(), 32, 1};
    std::multiset<std::uint64_t> seen;
    for (ibv_wc done{}; left_sends.flush_into(left_results, {}), poller.poll(1, &done) == 1;)
      seen.insert(done.wr_id);
    REQUIRE(seen == expected);
  }
}

}  // namespace
}  // namespace spindrift::queue
