#include "abi/salvage.hpp"

#include <set>

#include "base/random.hpp"
#include "client/queues.hpp"
#include "engine/work_rings.hpp"
#include "support/catch.hpp"

namespace spindrift::queue {
namespace {

struct alignas(abi::cache_line) RingMemory {
  std::array<std::byte, 4096> bytes{};
};

using Ids = std::multiset<std::uint64_t>;

/// Takes the engine's steps one by one, for as long as it lives.
class MortalEngine {
 public:
  MortalEngine(ibv_qp_type type, std::uint64_t seed)
      : random_(seed), wanted_{.type = type, .capacity = {depth, 0, 1, 0, 0}} {
    ring_.publish_state(IBV_QPS_RTS);
  }

  /// Returns the requests that the application must see complete.
  Ids run() {
    for (std::uint64_t id = 0; lives();) {
      for (; taken_.size() < depth; expected_.insert(id++)) {
        application_.add(id, IBV_WR_SEND, 0);
        REQUIRE(application_.complete().error == 0);
        auto& request = *taken_.emplace_back(std::make_unique<transport::WorkRequest>());
        REQUIRE((is_srd() ? slots_.take(ring_, request) : ring_.take(request)));
      }
      complete_one();
    }
    return expected_;
  }

  Ids salvage() {
    abi::AbandonedRing sends{sends_.bytes.data(),
                             abi::send_ring_shape(wanted_.capacity, wanted_.qp_type())};
    abi::AbandonedRing results{completions_.bytes.data(), results_.shape()};
    while (const abi::CompletionEntry* next = results.publish_next()) sends.retire(next->origin);
    sends.finish_standing_in();
    client::CompletionPoller poller{completions_.bytes.data(), results_.shape().capacity, 1};
    Ids seen;
    for (ibv_wc done{}; sends.flush_into(results, {}), poller.poll(1, &done) == 1;)
      seen.insert(done.wr_id);
    return seen;
  }

 private:
  static constexpr std::uint32_t depth = 8;

  bool is_srd() const { return wanted_.type == abi::srd_type; }
  bool lives() { return steps_to_live_ > 0 && --steps_to_live_ > 0; }

  void complete_one() {
    const auto done = taken_.begin() + (is_srd() ? random_.below(depth) : 0);
    const abi::Origin origin =
        is_srd() ? engine::SrdSendSlots::origin_of(ring_, **done) : ring_.oldest();
    if (random_.chance(0.7)) {
      abi::CompletionEntry entry{{}, 0, origin, 0};
      entry.completion.wr_id = (*done)->id;
      entry.completion.qp_num = 16;
      std::memcpy(results_.claim(), &entry, sizeof entry);
      if (!lives()) return;
      abi::set_serial(results_, results_.position() - 1);
      if (!lives()) return;
    } else {
      expected_.erase((*done)->id);
    }
    if (origin.slot != origin.oldest) {
      abi::stand_in({sends_.bytes.data(), abi::send_ring_shape(wanted_.capacity, abi::srd_type)},
                    origin.slot, origin.oldest);
      if (!lives()) return;
    }
    is_srd() ? slots_.retire(ring_, **done) : ring_.release();
    taken_.erase(done);
    if (random_.chance(0.3)) results_.publish();
  }

  RingMemory sends_;
  RingMemory completions_;
  Random random_;
  std::uint32_t steps_to_live_ = random_.below(60);
  abi::CreateQueuePair wanted_;
  client::SendQueue application_{sends_.bytes.data(), wanted_.capacity, wanted_.qp_type()};
  engine::SendRing ring_{sends_.bytes.data(), wanted_};
  engine::SrdSendSlots slots_;
  abi::RingProducer results_{completions_.bytes.data(), abi::completion_ring_shape(32)};
  std::vector<std::unique_ptr<transport::WorkRequest>> taken_;
  Ids expected_;
};

TEST_CASE("wherever the engine is killed, each request completes once", "[queue]") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, abi::srd_type);
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    CAPTURE(type, seed);
    MortalEngine engine{type, seed};
    const Ids expected = engine.run();
    REQUIRE(engine.salvage() == expected);
  }
}

}  // namespace
}  // namespace spindrift::queue
