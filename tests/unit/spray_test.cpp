#include <utility>
#include "sim/heap_pool.hpp"
#include "spray/negotiation.hpp"
#include "spray/reassembly.hpp"
#include "support/catch.hpp"

namespace spindrift::spray {
namespace {

using Numbers = std::vector<std::uint32_t>;

class Receiver final : Reassembly::Sink {
 public:
  explicit Receiver(Budget& budget) : reassembly(*this, budget, counters) {}

  /// Returns the packets that this one's arrival delivers.
  Numbers arrive(std::uint32_t sequence, std::uint32_t order, std::uint32_t qp = 2) {
    wire::Packet frame = pool.allocate();
    wire::prepend_channel_headers(
        frame, {.opcode = wire::channel_opcode::rc, .destination = wire::Qpn{qp}},
        {.sequence = wire::ChannelSerial{sequence}, .order = order});
    reassembly.on_packet(wire::parse_channel_packet(frame.bytes()).value(), frame, false, {});
    return std::exchange(delivered_, {});
  }

  /// The cumulative number, and the first word of the bitmap.
  std::pair<std::uint32_t, std::uint64_t> sack() {
    wire::Packet packet = pool.allocate();
    reassembly.write_sack(packet);
    wire::ChannelHeader header;
    reassembly.piggyback(header, {});
    const auto view = wire::SackView::parse(packet.bytes()).value();
    return {header.cumulative.value(), view.word_count() > 0 ? view.word(0) : 0};
  }

  sim::HeapPool pool;
  Counters counters;
  Reassembly reassembly;

 private:
  void deliver(const wire::ChannelPacket& packet, const wire::Packet& /*frame*/) override {
    delivered_.push_back(packet.header.sequence.value());
  }

  Numbers delivered_;
};

TEST_CASE("each packet waits for its own predecessor, and is delivered once", "[spray]") {
  Budget budget = Budget::of_buffers(8, 8);
  Receiver receiver{budget};
  CHECK(receiver.arrive(4, 2).empty());
  CHECK(receiver.arrive(2, 2).empty());
  CHECK(receiver.arrive(1, 0) == Numbers{1});
  CHECK(receiver.arrive(3, 2) == Numbers{3});
  CHECK(receiver.arrive(3, 2).empty());
  CHECK(receiver.sack() == std::pair{0U, std::uint64_t{0b11110}});
  CHECK(receiver.arrive(0, 0) == Numbers{0, 2, 4});
  CHECK(receiver.arrive(2, 2).empty());
  CHECK(receiver.sack() == std::pair{5U, std::uint64_t{0}});
  CHECK(receiver.counters.duplicates == 2);
  CHECK(budget.used == 0);
}

TEST_CASE("a second packet that waits for the same predecessor is refused", "[spray]") {
  Budget budget = Budget::of_buffers(8, 8);
  Receiver receiver{budget};
  receiver.arrive(1, 1);
  receiver.arrive(2, 2);
  CHECK(receiver.counters.invalid == 1);
  CHECK(receiver.arrive(0, 0) == Numbers{0, 1});
  CHECK(budget.used == 0);
}

TEST_CASE("past the budget an early packet is dropped, and a deliverable one taken", "[spray]") {
  Budget budget = Budget::of_buffers(3, 2);
  Receiver first{budget};
  Receiver second{budget};
  for (std::uint32_t sequence = 1; sequence <= 3; ++sequence) {
    first.arrive(sequence, 1);
    second.arrive(sequence, 1);
  }
  CHECK(first.sack().second == 0b110);
  CHECK(second.sack().second == 0b10);
  CHECK(second.arrive(5, 0) == Numbers{5});
  CHECK(second.arrive(0, 0) == Numbers{0, 1});
}

TEST_CASE("voided packets free their buffers and keep their place", "[spray]") {
  Budget budget = Budget::of_buffers(8, 8);
  Receiver receiver{budget};
  receiver.arrive(1, 1, 7);
  receiver.arrive(2, 1, 8);
  receiver.reassembly.void_for(wire::Qpn{7});
  CHECK(receiver.pool.in_use() == 1);
  CHECK(receiver.sack().second == 0b110);
  CHECK(receiver.arrive(0, 0) == Numbers{0, 2});
}

TEST_CASE("greetings agree on one epoch, and a new life makes a new one", "[spray]") {
  Random random{1};
  Negotiation a{{}, random};
  Negotiation b{{}, random};
  const Instant now{1s};
  const wire::Greeting hello = a.poll(now).value();
  CHECK_FALSE(a.poll(now).has_value());
  CHECK(b.on_greeting(hello));
  const wire::Greeting welcome = b.poll(now).value();
  CHECK(a.on_greeting(welcome));
  const wire::Epoch first = a.epoch();
  CHECK(b.epoch() == first);
  CHECK_FALSE(b.on_greeting(hello));  // a duplicate

  a.restart();
  CHECK_FALSE(a.on_greeting(welcome));  // it answered the last life
  CHECK(b.on_greeting(a.poll(now).value()));
  CHECK(a.on_greeting(b.poll(now).value()));
  CHECK(a.epoch() == b.epoch());
  CHECK(a.epoch() != first);
}

TEST_CASE("a later engine is accepted as long as it still speaks this version", "[spray]") {
  CHECK(Negotiation::is_compatible({.oldest_version = 1, .newest_version = 9}));
  CHECK_FALSE(Negotiation::is_compatible({.oldest_version = 3, .newest_version = 9}));
  CHECK_FALSE(Negotiation::is_compatible({.oldest_version = 1, .newest_version = 1}));
}

}  // namespace
}  // namespace spindrift::spray
