// What someone on the link gets under a key: nothing, and a counter goes up.
#include "sim/keyed_pair.hpp"
#include "wire/greeting.hpp"

namespace spindrift::sim {
namespace {

using handshake::Protection;

void flip_bit(std::uint8_t* bytes, std::size_t bit) {
  bytes[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
}

std::uint64_t refusals_of(const Side& side) {
  std::uint64_t sum = 0;
  for (const char* counter : {"rx_tag_errors", "rx_replays", "rx_unknown_epoch", "rx_unsealed",
                              "rx_icrc_errors", "rx_unwanted"})
    sum += side.total(counter);
  return sum;
}

void check_undisturbed(KeyedPair& pair, std::uint64_t handshakes) {
  CHECK(pair.b->is_blank());
  CHECK(pair.transfer(IBV_WR_RDMA_WRITE, 4096) == IBV_WC_SUCCESS);
  CHECK(pair.a.total("spray_channel_restarts") + pair.b->total("spray_channel_restarts") == 0);
  CHECK(pair.b->total("handshakes") == handshakes);
  CHECK(peer_of(pair.a).protection == Protection::sealed);
}

TEST_CASE("a peer with another key or with none gets nothing, and both ends say why", "[keys]") {
  const bool has_another = GENERATE(true, false);
  KeyedPair pair{{.key_of_b = static_cast<std::uint8_t>(has_another ? 2 : 0)}};
  CHECK(pair.transfer(IBV_WR_RDMA_WRITE, 4096) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.b->is_blank());
  const std::vector<std::uint8_t> before = pair.a.bytes;
  pair.a.qp.move_to(IBV_QPS_RESET);
  pair.b->qp.move_to(IBV_QPS_RESET);
  connect(pair.a.qp, pair.b->qp);
  pair.b->post(IBV_WR_RDMA_WRITE, pair.a, 4096);
  CHECK(await(pair.world, pair.b->qp) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.a.bytes == before);

  CHECK(peer_of(pair.a).protection ==
        (has_another ? Protection::wrong_key : Protection::peer_has_no_key));
  CHECK(peer_of(*pair.b).protection ==
        (has_another ? Protection::wrong_key : Protection::peer_needs_key));
  CHECK(pair.b->total("handshake_rejects") > 0);
  CHECK(pair.a.total(has_another ? "handshake_rejects" : "rx_unsealed") > 0);
  CHECK(pair.a.total("handshakes") == 0);
  CHECK(pair.log.size() == 2);
  for (const Recorded& frame : pair.wire) {
    if (frame.envelope.source == pair.a.host.address())
      REQUIRE(frame.payload[0] == wire::channel_opcode::handshake);
  }
}

TEST_CASE("a plain WRITE, hello or reset that would work without a key does nothing", "[keys]") {
  const bool has_key = GENERATE(true, false);
  KeyedPair pair{{.key_of_b = static_cast<std::uint8_t>(has_key ? 1 : 0)}};
  const std::uint64_t handshakes = pair.b->total("handshakes");
  const auto forge = [&](auto&& fill) {
    wire::Packet packet = pair.world.pool().allocate();
    fill(packet);
    pair.inject(pair.with_icrc(std::move(packet), pair.a.host.address()));
  };
  forge([&](wire::Packet& packet) {
    std::ranges::fill(packet.append(64), 1);
    wire::Headers write{.bth = {.opcode = wire::opcode_for(wire::Operation::write, {}),
                                .destination = wire::Qpn{pair.b->qp.number()}},
                        .address = pair.b->address(),
                        .rkey = pair.b->key,
                        .length = 64};
    wire::wrap_payload(packet, write);
  });
  for (const std::uint32_t nonce : {1U, 2U})
    forge([&](wire::Packet& packet) {
      write_greeting(packet, {.frame_limit = 4200, .nonce = nonce});
    });
  forge([](wire::Packet& packet) {
    prepend_channel_headers(packet, {.opcode = wire::channel_opcode::reset}, {});
  });
  if (!has_key) {
    CHECK(!pair.b->is_blank());
    CHECK(pair.b->total("spray_channel_restarts") == 1);
    return;
  }
  CHECK(pair.b->total("rx_unsealed") == 4);
  check_undisturbed(pair, handshakes);
}

TEST_CASE("a sealed packet with any one bit flipped is counted, and stores nothing", "[keys]") {
  KeyedPair pair{
      {.pair = {.cores = GENERATE(as<std::size_t>{}, 1, 2), .takes_runs = GENERATE(false, true)}}};
  pair.passes = [](const Recorded& /*any*/) { return false; };
  pair.a.post(IBV_WR_RDMA_WRITE, *pair.b, 64);
  pair.world.run_for(1us);
  const Recorded original = pair.latest_with(64 + wire::channel_headers_size);
  const auto try_flipped = [&](auto&& flip) {
    Recorded changed = original;
    flip(changed);
    const std::uint64_t before = refusals_of(*pair.b);
    pair.inject(changed);
    REQUIRE(refusals_of(*pair.b) == before + 1);
    REQUIRE(pair.b->is_blank());
  };
  for (std::size_t bit = 0; bit < 8 * original.payload.size(); ++bit) {
    CAPTURE(bit);
    try_flipped([&](Recorded& frame) { flip_bit(frame.payload.data(), bit); });
    if (bit < 16)
      try_flipped([&](Recorded& frame) {
        frame.envelope.source_port ^= static_cast<std::uint16_t>(1U << bit);
      });
    if (bit < 32)
      try_flipped([&](Recorded& frame) { flip_bit(&frame.envelope.source.bytes[12], bit); });
  }
  try_flipped([](Recorded& frame) { frame.payload.resize(frame.payload.size() - 4); });
  try_flipped([](Recorded& frame) { frame.payload.resize(frame.payload.size() + 4); });
  try_flipped([](Recorded& frame) { frame.envelope.vlan = wire::Vlan{7}; });
  CHECK(pair.b->total("rx_tag_errors") > 8 * (64 + sizeof(wire::Tag)));
  pair.inject(original);
  CHECK(!pair.b->is_blank());
}

TEST_CASE("a replay does nothing, within its epoch or after it", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD, {}, 1, {.time = 10ms}}};
  for (int count = 0; count < 32; ++count) pair.b->post_receive(1000);
  const auto send_one = [&] {
    pair.send_datagram();
    pair.world.run_for(20ms);
    REQUIRE(pair.take_receives() == 1);
  };
  send_one();
  const Recorded first = pair.latest_with(200);
  const auto replay = [&](const char* counter, std::uint64_t count) {
    pair.inject(first, 20ms);
    CHECK(pair.take_receives() == 0);
    CHECK(pair.b->total(counter) == count);
  };
  replay("rx_replays", 1);
  send_one();
  CHECK(pair.b->total("handshakes") == 2);
  replay("rx_replays", 2);
  for (int count = 0; count < 4; ++count) send_one();
  replay("rx_unknown_epoch", 1);

  // Nor does it pass under the present epoch's name, or behind the handshake that it once followed.
  Recorded renamed = first;
  const Recorded latest = pair.latest_with(200);
  std::copy_n(&latest.payload[4], 4, &renamed.payload[4]);
  renamed.payload[8] = 1;
  pair.inject(renamed);
  CHECK(pair.b->total("rx_tag_errors") == 1);
  const std::uint64_t handshakes = pair.b->total("handshakes");
  const std::vector<Recorded> all = pair.wire;
  pair.world.run_for(10s);
  for (const Recorded& frame : all) pair.inject(frame);
  pair.world.run_for(10s);
  CHECK(pair.take_receives() == 0);
  CHECK(pair.b->total("handshakes") == handshakes);
  CHECK(exchange_of(*pair.b).under_way() == 0);
  send_one();
}

TEST_CASE("a packet that is reflected to its sender is refused", "[keys]") {
  KeyedPair pair;
  REQUIRE(pair.transfer(IBV_WR_RDMA_READ, 64) == IBV_WC_SUCCESS);
  const std::uint64_t handshakes = pair.b->total("handshakes");
  pair.world.run_for(10s);
  std::uint64_t sealed = 0;
  std::uint64_t others = 0;
  const std::vector<Recorded> all = pair.wire;
  const Recorded& to_a = *std::ranges::find_if(all.rbegin(), all.rend(), [&](const Recorded& each) {
    return each.is_sealed() && each.envelope.destination == pair.a.host.address();
  });
  for (const Recorded& frame : all) {
    if (frame.envelope.source != pair.a.host.address()) continue;
    Recorded back = frame.reflected();
    if (frame.is_sealed()) {
      pair.inject(back);
      // This one has the name under which `a` receives, and a fresh number.
      std::copy_n(&to_a.payload[4], 4, &back.payload[4]);
      back.payload[8] = 1;
      ++sealed;
    } else {
      wire::Packet packet = pair.world.pool().copy_of(
          std::span{back.payload}.first(back.payload.size() - wire::icrc_size));
      wire::FrameTemplate{back.envelope}.complete(packet, back.envelope.source_port);
      std::ranges::copy(packet.bytes().last(wire::icrc_size), back.payload.end() - wire::icrc_size);
      ++others;
    }
    pair.inject(back);
  }
  CHECK(sealed * others > 0);
  CHECK(pair.a.total("rx_unknown_epoch") == sealed);
  CHECK(pair.a.total("rx_tag_errors") == sealed);
  CHECK(pair.a.total("handshake_rejects") == others);
  CHECK(exchange_of(pair.a).under_way() == 0);
  // A reflection draws a true notice that `a` lacks the epoch, which is not the one `b` sends
  // under.
  check_undisturbed(pair, handshakes);
}

TEST_CASE("a handshake packet with any one bit flipped and a good ICRC is refused", "[keys]") {
  KeyedPair pair;
  pair.world.run_for(10s);
  const std::uint64_t handshakes = pair.b->total("handshakes");
  std::set<std::uint8_t> kinds;
  for (const Recorded& frame : std::vector{pair.wire}) {
    if (frame.is_sealed() || frame.envelope.source != pair.a.host.address()) continue;
    kinds.insert(frame.payload[wire::bth_size + 1]);
    const wire::ByteView body =
        std::span{frame.payload}.first(frame.payload.size() - wire::icrc_size);
    for (std::size_t bit = 0; bit < 8 * body.size(); ++bit) {
      wire::Packet changed = pair.world.pool().copy_of(body);
      flip_bit(changed.data(), bit);
      const std::uint64_t before = pair.b->total("handshake_rejects") + refusals_of(*pair.b);
      pair.inject(pair.with_icrc(std::move(changed), pair.a.host.address()));
      REQUIRE(pair.b->total("handshake_rejects") + refusals_of(*pair.b) == before + 1);
      REQUIRE(exchange_of(*pair.b).under_way() == 0);
    }
  }
  CHECK(kinds.size() == 4);
  check_undisturbed(pair, handshakes);
}

TEST_CASE("a flood from strangers leaves nothing behind", "[keys]") {
  KeyedPair pair;
  pair.world.run_for(10s);
  const std::uint64_t handshakes = pair.b->total("handshakes");
  const Recorded sealed = pair.latest_with(0);
  wire::HandshakeMessage offer{.key = wire::KeyId{7}, .data = std::vector<std::uint8_t>(200)};
  std::vector<std::uint8_t> body = offer.encode();
  body.resize(body.size() + sizeof(wire::Mac));
  for (std::uint32_t stranger = 0; stranger < 2000; ++stranger) {
    const auto source = wire::IpAddress::v4(0xc6120000 + stranger);
    pair.inject(pair.with_icrc(pair.world.pool().copy_of(body), source), 20us);
    Recorded unknown = sealed;
    unknown.envelope.source = source;
    wire::Writer{&unknown.payload[4]}.u32(stranger << wire::core_bits);
    pair.inject(unknown, 20us);
  }
  CHECK(pair.b->total("handshake_rejects") == 2000);
  CHECK(pair.b->total("rx_unknown_epoch") == 2000);
  CHECK(exchange_of(*pair.b).under_way() == 0);
  CHECK(pair.b->host.slice().endpoint().status().size() == 1);
  CHECK(exchange_of(*pair.b).peers().size() == 1 + 256);
  CHECK(pair.log.size() == 16);
  CHECK(pair.b->total("tx_packets") < 400);
  check_undisturbed(pair, handshakes);
  pair.world.run_for(61s);
  CHECK(exchange_of(*pair.b).peers().size() == 1);
}

}  // namespace
}  // namespace spindrift::sim
