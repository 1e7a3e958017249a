// Packets that no honest peer would send: each is counted, and stores nothing.
#include <random>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

using wire::Operation;

/// Sends frames to `b`, by default in the name of `a`.
class Forger {
 public:
  explicit Forger(Pair& pair)
      : envelope{.destination_mac = wire::emulated_mac(pair.b.host.address()),
                 .source = pair.a.host.address(),
                 .destination = pair.b.host.address()},
        pair_(pair) {}

  wire::Headers write(wire::Position position, std::uint32_t length, std::uint32_t psn = 0) const {
    return {.bth = {.opcode = wire::opcode_for(Operation::write, position),
                    .destination = wire::Qpn{pair_.b.qp.number()},
                    .psn = wire::Psn{psn}},
            .address = pair_.b.address(),
            .rkey = pair_.b.key,
            .length = length};
  }

  wire::Packet body(const wire::Headers& headers, std::size_t payload) const {
    wire::Packet packet = pair_.world.pool().copy_of(std::span{pair_.a.bytes}.first(payload));
    wire::wrap_payload(packet, headers);
    return packet;
  }

  /// A channel's packet, without its channel header.
  wire::Packet record(const wire::Headers& headers, std::uint32_t payload) const {
    wire::RunBuilder run;
    run.open(pair_.world.pool(), {.stride = 4000, .max_packets = 1});
    REQUIRE(run.reserve(payload) == payload);
    wire::RunBuilder::Pieces pieces;
    std::copy_n(pair_.a.bytes.data(), payload, run.add(headers, payload, 12, pieces)[0].data);
    return run.take(0);
  }

  wire::Packet seal(wire::Packet packet) const {
    wire::FrameTemplate{envelope}.complete(packet, wire::first_source_port);
    return packet;
  }

  void send(wire::Packet frame) const {
    pair_.a.host.inject(std::move(frame));
    pair_.world.run_for(1ms);
  }
  void send(const wire::Headers& headers, std::size_t payload) const {
    send(seal(body(headers, payload)));
  }

  wire::Envelope envelope;

 private:
  Pair& pair_;
};

TEST_CASE("a forged WRITE is taken only if every check passes", "[hostile]") {
  Pair pair{{.spray = false}};
  Forger forger{pair};
  const net::PortCounters& counters = pair.b.host.slice().port_counters();
  wire::Headers write = forger.write({}, 64);

  wire::Packet damaged = forger.seal(forger.body(write, 64));
  damaged.data()[damaged.size() - 10] ^= 1;
  forger.send(damaged);
  CHECK(counters.rx_icrc_errors == 1);

  write.bth.pkey = 0;
  forger.send(write, 64);
  write = forger.write({}, 64);
  write.bth.version = 1;
  forger.send(write, 64);
  write = forger.write({}, 64);
  write.bth.destination = wire::Qpn{pair.b.qp.number() ^ 1};
  forger.send(write, 64);
  write = forger.write({}, 64);
  Forger stranger{pair};
  stranger.envelope.source = wire::IpAddress::v4(0xc0000263);
  stranger.send(write, 64);
  Forger trespasser{pair};
  trespasser.envelope.vlan = wire::Vlan{7};
  trespasser.send(write, 64);
  CHECK(counters.rx_unwanted == 5);

  for (const int unknown : {0x1f, 0x80, 0xc0, 0xff}) {
    write.bth.opcode = static_cast<std::uint8_t>(unknown);
    forger.send(write, 64);
  }
  CHECK(counters.rx_malformed == 4);
  CHECK(pair.b.is_blank());

  forger.send(forger.write({}, 64), 64);
  CHECK(pair.b.bytes[63] == pair.a.bytes[63]);
}

TEST_CASE("only its peer can slow a queue pair down", "[hostile]") {
  Pair pair{{.spray = false}};
  Forger forger{pair};
  const auto notify = [&](std::uint32_t number) {
    wire::Packet notice = pair.world.pool().allocate();
    wire::write_congestion_notice(notice, wire::Qpn{number});
    forger.send(forger.seal(notice));
  };
  notify(pair.b.qp.number());
  notify(pair.b.qp.number() ^ 0x10);
  forger.envelope.source = wire::IpAddress::v4(0xc0000263);
  notify(pair.b.qp.number());
  CHECK(pair.b.rc().rp_cnp_handled == 1);
  CHECK(pair.b.rc().rp_cnp_ignored == 2);
}

TEST_CASE("a request that contradicts itself fails the queue pair and stores nothing",
          "[hostile]") {
  Pair pair{{.spray = false, .connection = {.mtu = IBV_MTU_1024}}};
  const Forger forger{pair};
  SECTION("more payload than announced") { forger.send(forger.write({}, 8), 64); }
  SECTION("less payload than announced") { forger.send(forger.write({}, 128), 64); }
  SECTION("more than the MTU") { forger.send(forger.write({}, 2048), 2048); }
  SECTION("a short First") { forger.send(forger.write({true, false}, 4096), 512); }
  SECTION("a First that is all there is") { forger.send(forger.write({true, false}, 1024), 1024); }
  SECTION("a Middle with no First") { forger.send(forger.write({false, false}, 0), 1024); }
  SECTION("a Last with no First") { forger.send(forger.write({false, true}, 0), 8); }
  CHECK(pair.b.is_blank());
  CHECK(pair.b.qp.state() == IBV_QPS_ERR);
  CHECK(pair.b.application.events() == std::vector{IBV_EVENT_QP_REQ_ERR});
}

TEST_CASE("a range that wraps around the address space is out of bounds", "[hostile]") {
  Pair pair{{.spray = false}};
  const Forger forger{pair};
  wire::Headers write = forger.write({}, 64);
  write.address = GENERATE_REF(pair.b.address() - 1, ~std::uint64_t{0} - 8);
  forger.send(write, 64);
  CHECK(pair.b.is_blank());
  CHECK(pair.b.application.events() == std::vector{IBV_EVENT_QP_ACCESS_ERR});
}

TEST_CASE("responses to what was never asked complete and store nothing", "[hostile]") {
  Pair pair{{.spray = false}};
  const Forger forger{pair};
  pair.world.set_tap([](const wire::Frame& /*frame*/) { return false; });
  pair.b.post(IBV_WR_RDMA_READ, pair.a, 64);
  pair.world.run_for(1ms);
  wire::Headers response = forger.write({}, 0, 1);
  for (const Operation operation : {Operation::acknowledge, Operation::read_response}) {
    response.bth.opcode = wire::opcode_for(operation);
    forger.send(response, operation == Operation::acknowledge ? 0 : 64);
  }
  CHECK_FALSE(pair.b.qp.poll_send().has_value());

  response.bth.psn = {};
  forger.send(response, 128);  // the right PSN, and twice the bytes
  CHECK(pair.await(pair.b.qp) == IBV_WC_BAD_RESP_ERR);
  CHECK(pair.b.is_blank());
}

TEST_CASE("a channel packet needs the right epoch, numbers and source", "[hostile]") {
  Pair pair;
  wire::ChannelHeader honest;
  pair.world.set_tap([&](const wire::Frame& frame) {
    const auto packet = wire::parse_channel_packet(frame.body);
    if (frame.envelope.source != pair.a.host.address()) return true;
    if (packet && wire::carries_rc(packet->bth.opcode)) honest = packet->header;
    return true;
  });
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, 0);
  REQUIRE(pair.await() == IBV_WC_SUCCESS);
  pair.world.run_for(1ms);
  pair.world.set_tap([](const wire::Frame& /*frame*/) { return false; });

  Forger forger{pair};
  const auto send = [&](auto&& tamper) {
    wire::ChannelHeader header = honest;
    header.sequence = honest.sequence + 1;
    tamper(header);
    wire::Packet packet = forger.record(forger.write({}, 64, 1), 64);
    wire::write_channel_header(header, packet.data());
    forger.send(forger.seal(packet));
  };
  send([](wire::ChannelHeader& header) { header.epoch = wire::Epoch{7}; });
  send([](wire::ChannelHeader& header) { header.channel = wire::ChannelId{7}; });
  forger.envelope.source = wire::IpAddress::v4(0xc6120001);
  send([](wire::ChannelHeader& /*honest*/) {});
  forger.envelope.source = pair.a.host.address();
  CHECK(pair.b.spray().resets_sent == 3);
  send([](wire::ChannelHeader& header) { header.cumulative = header.cumulative + 50; });
  send(
      [](wire::ChannelHeader& header) { header.sequence = header.sequence + wire::sequence_span; });
  CHECK(pair.b.spray().invalid == 2);
  send([](wire::ChannelHeader& header) { header.source = wire::Qpn{7}; });
  CHECK(pair.b.host.slice().port_counters().rx_unwanted == 1);
  CHECK(pair.b.is_blank());

  send([](wire::ChannelHeader& header) { header.sequence = header.sequence + 1; });
  CHECK(pair.b.bytes[63] == pair.a.bytes[63]);
}

TEST_CASE("only a reset that quotes the present epoch restarts a channel", "[hostile]") {
  Pair pair;
  wire::ChannelHeader quoted;
  pair.world.set_tap([&](const wire::Frame& frame) {
    if (frame.envelope.source == pair.b.host.address() && frame.body[0] >= wire::channel_opcode::rc)
      quoted = wire::parse_channel_packet(frame.body).value().header;
    return true;
  });
  pair.stream(IBV_WR_RDMA_WRITE, 1);
  const Forger forger{pair};
  for (const wire::Epoch epoch : {wire::Epoch{7}, wire::Epoch{quoted.epoch}}) {
    CHECK(pair.b.spray().channel_restarts == 0);
    wire::Packet reset = pair.world.pool().allocate();
    wire::prepend_channel_headers(reset, {.opcode = wire::channel_opcode::reset},
                                  {.channel = quoted.channel, .epoch = epoch});
    forger.send(forger.seal(reset));
  }
  CHECK(pair.b.spray().channel_restarts == 1);
}

TEST_CASE("a flood of hellos takes bounded room, and not that of our own peers", "[hostile]") {
  Pair pair;
  Forger forger{pair};
  constexpr std::uint32_t strangers = 17'000;
  for (std::uint32_t count = 0; count < strangers; ++count) {
    forger.envelope.source = wire::IpAddress::v4(0xc6120000 + count);
    wire::Packet hello = pair.world.pool().allocate();
    wire::write_greeting(hello, {.frame_limit = 4200, .nonce = count});
    pair.a.host.inject(forger.seal(std::move(hello)));
  }
  pair.world.run_for(1ms);
  const spray::Endpoint& endpoint = pair.b.host.slice().endpoint();
  CHECK(endpoint.status().size() == 12'288);
  CHECK(pair.b.spray().invalid == strangers - 12'287);

  Side late{pair.world, HostOptions{}, 64, abi::srd_type};
  Side own{pair.world, pair.b.host, 0, 64, abi::srd_type};
  own.post(IBV_WR_RDMA_WRITE, late, 64);
  CHECK(pair.await(own.qp) == IBV_WC_SUCCESS);
  pair.world.run_for(100s);
  CHECK(endpoint.status().size() == 1);
}

TEST_CASE("keys, queue pair numbers and nonces do not follow from an engine's seed", "[hostile]") {
  const auto draw = [] {
    World world{{.delay = 10us}, 1};
    Host& host = world.add_host();
    host.slice().core().random.set_entropy([] { return std::uint64_t{std::random_device{}()}; });
    Side side{world, host, 0, 64};
    std::array<std::uint64_t, 3> drawn{side.key, side.qp.number()};
    drawn[1] = drawn[1] << 24 | Application::QueuePair{side.application}.number();
    world.set_tap([&](const wire::Frame& frame) {
      const auto segment = wire::parse_segment(wire::read_bth(frame.body.data()),
                                               frame.body.subspan(wire::bth_size));
      drawn[2] = wire::parse_greeting(segment.value()).value().nonce;
      return false;
    });
    side.qp.connect(wire::IpAddress::v4(0xc6120000), 16, {});
    world.run_for(10us);
    return drawn;
  };
  const auto first = draw();
  const auto second = draw();
  for (std::size_t at = 0; at < first.size(); ++at) CHECK(first[at] != second[at]);
}

TEST_CASE("mangled frames with good ICRCs never reach outside the regions", "[hostile]") {
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(seed);
    Pair pair{{.spray = seed % 4 != 0, .size = 16384, .seed = seed}};
    bool strayed = false;
    for (Side* side : {&pair.a, &pair.b}) {
      side->application.memory().permits = [&strayed, side](const memory::Copy& copy) {
        strayed |=
            copy.address < side->address() || copy.address + copy.length > side->address(16384);
        return !strayed;
      };
    }
    Random& random = pair.world.random();
    pair.world.set_tap([&](const wire::Frame& frame) {
      if (!random.chance(0.3)) return true;
      const std::size_t size =
          random.chance(0.8) ? frame.body.size() : random.below(frame.body.size());
      wire::Packet copy =
          pair.world.pool().copy_of(frame.body.first(std::max(size, wire::bth_size)));
      copy.data()[random.below(std::min<std::size_t>(copy.size(), 64))] =
          static_cast<std::uint8_t>(random.next());
      wire::FrameTemplate{frame.envelope}.complete(copy, frame.envelope.source_port);
      pair.a.host.inject(copy);
      return true;
    });
    for (std::uint32_t index = 0; index < 60; ++index) {
      pair.b.post_receive(16384);
      const auto opcode = static_cast<ibv_wr_opcode>(random.below(IBV_WR_RDMA_READ + 2));
      const bool atomic = opcode > IBV_WR_RDMA_READ;
      pair.a.post(atomic ? IBV_WR_ATOMIC_FETCH_AND_ADD : opcode, pair.b, atomic ? 8 : 273 * index);
    }
    for (int index = 0; index < 60; ++index) pair.await();  // one way or the other
    CHECK_FALSE(strayed);
  }
}

}  // namespace
}  // namespace spindrift::sim
