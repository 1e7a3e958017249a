// Runs and their records, from the builder to the reader.
#include <utility>
#include "base/random.hpp"
#include "sim/heap_pool.hpp"
#include "support/catch.hpp"
#include "wire/run_builder.hpp"

namespace spindrift::wire {
namespace {

using Bytes = std::vector<std::uint8_t>;

TEST_CASE("an RC packet in a channel is laid out as documented", "[wire]") {
  sim::HeapPool pool;
  RunBuilder run;
  run.open(pool, {.stride = 1000, .max_packets = 1});
  REQUIRE(run.reserve(2) == 2);
  RunBuilder::Pieces pieces;
  const Headers send{.bth = {.opcode = opcode_for(Operation::send),
                             .destination = Qpn{0x123456},
                             .ack_request = true,
                             .psn = Psn{7}}};
  std::copy_n("hi", 2, run.add(send, 2, 10, pieces)[0].data);
  Packet packet = run.take(0);
  ChannelHeader header{.channel = ChannelId{3},
                       .epoch = Epoch{0xa1b2c3d4},
                       .transmission = ChannelSerial{0x110},
                       .sequence = ChannelSerial{0x104},
                       .cumulative = ChannelSerial{0x20},
                       .order = 2,
                       .resent = true,
                       .source = Qpn{0xabcdef}};
  write_channel_header(header, packet.data());
  Bytes expected{0xc4, 0, 0xff, 0xff, 0,    0x12, 0x34, 0x56, 0x80, 0, 0, 7,     // BTH
                 0,    3, 0,    0,    0xa1, 0xb2, 0xc3, 0xd4,                    //
                 0,    0, 1,    0x10, 0,    0,    1,    4,    0,    0, 0, 0x20,  //
                 1,    0, 0,    2,    0,    0xab, 0xcd, 0xef, 0,    0, 0, 0,     //
                 0,    2, 0,    0,    'h',  'i',  0,    0};
  CHECK(Bytes(packet.bytes().begin(), packet.bytes().end()) == expected);

  insert_rc_ack(packet, {Service::xrc, Qpn{0x010203}, Qpn{0x040506}, Psn{0x070809}});
  header.has_rc_ack = true;
  write_channel_header(header, packet.data());
  expected[32] |= 0x04;
  expected.insert(expected.begin() + 44, {0xb1, 1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9});
  CHECK(Bytes(packet.bytes().begin(), packet.bytes().end()) == expected);
  const RcAck ack = parse_channel_packet(packet.bytes()).value().rc_ack();
  CHECK(ack.service == Service::xrc);
  CHECK(ack.destination == Qpn{0x010203});
  CHECK(ack.source == Qpn{0x040506});
  CHECK(ack.psn == Psn{0x070809});
}

TEST_CASE("a delay keeps its first twelve bits", "[wire]") {
  const auto delay = GENERATE(as<Duration>{}, 0ns, 64ns, 262'080ns, 262'144ns, 30ms, 8s);
  std::array<std::uint8_t, channel_headers_size> body{};
  write_channel_header({.ack_delay = delay}, body.data());
  const Duration read = parse_channel_packet(body).value().header.ack_delay;
  CHECK(read <= delay);
  CHECK(read >= delay - delay / 2048);
}

struct Message {
  Headers headers;
  Bytes payload;
};

/// Adds whole messages until the run is full.
std::vector<Message> fill(RunBuilder& run, unsigned mtu_log, Random& random) {
  const Service service = random.chance(0.3) ? Service::xrc : Service::rc;
  std::vector<Message> messages;
  for (Psn psn{random.next()};;) {
    const Operation operation =
        std::array{Operation::send, Operation::write, Operation::fetch_add}[random.below(3)];
    const bool is_atomic = operation == Operation::fetch_add;
    const ImmediateKind immediate_kind =
        !is_atomic && random.chance(0.5) ? ImmediateKind::immediate : ImmediateKind::none;
    const std::uint32_t size = is_atomic ? 0 : random.below(1U << random.below(14));
    if (run.reserve(size) != size) return messages;
    Message& message = messages.emplace_back(
        Headers{.bth = {.opcode = opcode_for(operation, {}, immediate_kind, service), .psn = psn},
                .srq = Srqn{service == Service::xrc ? 5U : 0U},
                .immediate = immediate_kind == ImmediateKind::immediate ? random.next32() : 0},
        Bytes(size));
    for (std::uint8_t& byte : message.payload) byte = static_cast<std::uint8_t>(random.next());
    RunBuilder::Pieces pieces;
    const std::uint8_t* from = message.payload.data();
    for (const Piece& piece : run.add(message.headers, size, mtu_log, pieces))
      std::copy_n(std::exchange(from, from + piece.size), piece.size, piece.data);
    psn = psn + 1 + (size >> mtu_log);
  }
}

TEST_CASE("any messages come out of a run as they went in", "[wire]") {
  sim::HeapPool pool;
  for (std::uint64_t seed = 1; seed <= 3000; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const unsigned mtu_log = 8 + random.below(5);
    RunBuilder::Shape shape{.stride = 320 + std::size_t{4} * random.below(900),
                            .is_contiguous = random.chance(0.5)};
    shape.max_packets = 1 + random.below(std::min(max_run_packets, 65000 / shape.stride));
    RunBuilder run;
    run.open(pool, shape);
    const std::vector<Message> sent = fill(run, mtu_log, random);
    REQUIRE(run.count() <= shape.max_packets);
    if (sent.empty()) continue;

    std::vector<Message> arrived;
    const Packet whole = shape.is_contiguous ? run.take_all() : Packet{};
    for (std::size_t index = 0; index < run.count(); ++index) {
      Packet own = shape.is_contiguous ? whole : run.take(index);
      const std::span body{own.data() + (shape.is_contiguous ? index * shape.stride : 0),
                           run.size_of(index)};
      write_channel_header({}, body.data());
      const ChannelPacket packet = parse_channel_packet(body).value();
      RecordReader reader{packet};
      for (Record record; reader.next(record);) {
        REQUIRE(record.is_continuation != record.info().position.first);
        if (!record.is_continuation) arrived.push_back({{.bth = {.psn = record.psn}}, {}});
        Message& message = arrived.back();
        const std::size_t at = record.psn.steps_from(message.headers.bth.psn) << mtu_log;
        REQUIRE(at + record.offset == message.payload.size());
        read_extended_headers(message.headers, record.info(), record.extended_headers);
        message.payload.insert(message.payload.end(), record.payload.begin(), record.payload.end());
      }
      REQUIRE_FALSE(reader.has_failed());
    }
    REQUIRE(std::ranges::equal(arrived, sent, [](const Message& a, const Message& b) {
      return a.payload == b.payload && a.headers.bth.psn == b.headers.bth.psn &&
             a.headers.immediate == b.headers.immediate && a.headers.srq == b.headers.srq;
    }));
  }
}

}  // namespace
}  // namespace spindrift::wire
