#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "base/random.hpp"
#include "sim/heap_pool.hpp"
#include "support/catch.hpp"
#include "wire/cm_message.hpp"
#include "wire/crc.hpp"
#include "wire/frame.hpp"
#include "wire/greeting.hpp"

namespace spindrift::wire {
namespace {

using Buffer = std::vector<std::uint8_t>;

Buffer copy_of(ByteView bytes) { return {bytes.begin(), bytes.end()}; }

std::vector<Buffer> read_capture(const std::filesystem::path& path) {
  std::ifstream file{std::filesystem::path{CAPTURES} / path, std::ios::binary};
  const Buffer all{std::istreambuf_iterator<char>{file}, {}};
  std::vector<Buffer> frames;
  for (std::size_t at = 24; at < all.size();) {
    std::uint32_t size = 0;
    std::memcpy(&size, &all.at(at + 8), sizeof size);
    frames.push_back(copy_of(ByteView{all}.subspan(at + 16, size)));
    at += 16 + size;
  }
  return frames;
}

Segment segment_of(ByteView body) {
  return parse_segment(read_bth(body.data()), body.subspan(bth_size)).value();
}

Segment segment_of(const Buffer& frame) { return segment_of(parse_frame(frame).value().body); }

TEST_CASE("every captured frame parses, has a matching ICRC, and is rebuilt exactly", "[wire]") {
  sim::HeapPool pool;
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator{CAPTURES}) {
    if (entry.path().extension() != ".pcap") continue;
    for (const Buffer& captured : read_capture(entry.path())) {
      CAPTURE(entry.path(), ++count);
      const Frame frame = parse_frame(captured).value();
      CHECK(frame.has_valid_icrc());
      const Segment segment = segment_of(frame.body);

      Packet rebuilt = pool.copy_of(segment.payload);
      wrap_payload(rebuilt, segment);
      FrameTemplate{frame.envelope}.complete(rebuilt, frame.envelope.source_port);
      CHECK(copy_of(rebuilt.bytes()) == captured);
    }
  }
  CHECK(count == 613);
}

TEST_CASE("captured fields have the values that their programs gave", "[wire]") {
  const auto immediates = read_capture("immediate.pcap");
  const Segment first = segment_of(immediates.at(0));
  CHECK(first.bth.opcode == opcode_for(Operation::write, {true, false}));
  CHECK(first.bth.psn == Psn{0xfffffe});
  CHECK(first.length == 2501);
  const Segment last = segment_of(immediates.at(2));
  CHECK(last.bth.opcode == opcode_for(Operation::write, {false, true}, ImmediateKind::immediate));
  CHECK(last.bth.psn == Psn{0});
  CHECK(last.immediate == 0x11223344);
  CHECK(last.payload.size() == 2501 - 2048);

  CHECK(segment_of(read_capture("nak_rnr.pcap").at(1)).syndrome.bits == Syndrome::rnr(26).bits);
  CHECK(segment_of(read_capture("nak_remote_access.pcap").back()).syndrome.bits ==
        Syndrome::nak(NakCode::remote_access).bits);
  CHECK(segment_of(read_capture("atomic_fetch_add.pcap").at(0)).swap_or_add == 1);
  CHECK_FALSE(parse_greeting(segment_of(read_capture("cm_rping.pcap").at(0))).has_value());
}

std::vector<CmMessage> cm_messages_of(const char* capture) {
  sim::HeapPool pool;
  std::vector<CmMessage> messages;
  for (const Buffer& captured : read_capture(capture)) {
    const Segment segment = segment_of(captured);
    const auto message = parse_cm_message(segment);
    if (!message) continue;
    CAPTURE(capture, messages.size());
    Packet rebuilt = pool.allocate();
    write_cm_message(rebuilt, messages.emplace_back(*message));
    CHECK(copy_of(segment_of(rebuilt.bytes()).payload) == copy_of(segment.payload));
  }
  return messages;
}

TEST_CASE("the connection manager's messages from Linux parse, and are rebuilt exactly", "[wire]") {
  const auto rping = cm_messages_of("cm_rping.pcap");
  REQUIRE(rping.size() >= 5);
  const CmMessage& request = rping[0];
  CHECK((request.kind == CmKind::request && request.service == 0x01060000 + 7174));
  CHECK((request.mtu == 3 && request.retry_count == 7 && request.retries == 15));
  CHECK(request.remote_gid.to_string() == "192.0.2.1");
  const IpHeader addresses = IpHeader::of(request).value();
  CHECK((addresses.source == request.local_gid && addresses.destination == request.remote_gid));
  CmMessage rewritten = request;
  addresses.write_to(rewritten);
  CHECK(rewritten.private_data == request.private_data);
  CHECK((rping[1].kind == CmKind::reply && rping[1].remote_id == request.local_id));
  // The first request after the RTU goes where the reply said, and starts where it said.
  const Bth first = segment_of(read_capture("cm_rping.pcap").at(3)).bth;
  CHECK((first.destination == Qpn{rping[1].qp} && first.psn == Psn{rping[1].psn}));

  CHECK(cm_messages_of("cm_reject.pcap").at(1).status == 8);
  CHECK(cm_messages_of("cm_sidr_udaddy.pcap").at(1).qkey == 0x01234567);
}

TEST_CASE("XRC's headers, an invalidation and an atomic write have their places", "[wire]") {
  sim::HeapPool pool;
  Packet packet = pool.allocate();
  wrap_payload(packet,
               {.bth = {opcode_for(Operation::send, {}, ImmediateKind::invalidate, Service::xrc)},
                .srq = Srqn{0x010203},
                .immediate = 0x0a0b0c0d});
  CHECK(packet.bytes()[0] == 0xb7);
  CHECK(copy_of(packet.bytes().subspan(bth_size)) == Buffer{0, 1, 2, 3, 10, 11, 12, 13});
  CHECK(
      (describe(0x1d).operation == Operation::atomic_write && describe(0x1d).extended_size == 16));
  CHECK(describe(0xb1).extended_size == 4);               // an acknowledgement has no XRCETH
  CHECK(describe(0x2c).operation == Operation::unknown);  // UC has no READ
}

TEST_CASE("a flipped bit is noticed unless a router may change it", "[wire]") {
  const bool v6 = GENERATE(false, true);
  const Buffer good = read_capture(v6 ? "rc_pingpong_ipv6.pcap" : "rc_pingpong.pcap").at(0);
  std::size_t unnoticed = 0;
  for (std::size_t bit = 8 * ethernet_header_size; bit < 8 * good.size(); ++bit) {
    Buffer bad = good;
    bad[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
    const auto frame = parse_frame(bad);
    if (frame && frame->has_valid_icrc()) ++unnoticed;
  }
  // The UDP checksum and the BTH's congestion byte; in IPv6 also class, flow label and hop limit.
  CHECK(unnoticed == (v6 ? 16 + 8 + 8 + 20 + 8 : 16 + 8));
}

TEST_CASE("a congestion mark leaves the frame valid", "[wire]") {
  Buffer bytes = read_capture(GENERATE("rc_pingpong.pcap", "rc_pingpong_ipv6.pcap")).at(0);
  mark_congestion(bytes.data());
  const Frame frame = parse_frame(bytes).value();
  CHECK(frame.envelope.is_marked());
  CHECK(frame.has_valid_icrc());
}

TEST_CASE("a cut frame is refused, and Ethernet padding is ignored", "[wire]") {
  Buffer bytes = read_capture(GENERATE("atomic_cmp_swap.pcap", "rc_pingpong_ipv6.pcap")).at(0);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK_FALSE(parse_frame(copy_of(ByteView{bytes}.first(size))).has_value());
  }
  bytes.resize(bytes.size() + 6);
  CHECK(parse_frame(bytes).value().has_valid_icrc());
}

// The bytes below are the examples in doc/protocol.md. A change to them is a new protocol version.

TEST_CASE("a SACK is laid out as documented", "[wire]") {
  sim::HeapPool pool;
  Packet packet = pool.allocate();
  append_sack(packet, std::array{ChannelSerial{0x102}}, 0, std::array<std::uint64_t, 1>{0b10110});
  prepend_channel_headers(packet, {.opcode = channel_opcode::sack},
                          {.channel = ChannelId{3},
                           .epoch = Epoch{0xa1b2c3d4},
                           .transmission = ChannelSerial{0x31},
                           .sequence = ChannelSerial{9},
                           .cumulative = ChannelSerial{0x100},
                           .answers_probe = true,
                           .needless = 5,
                           .echo = Serial<16>{0x110},
                           .ack_delay = 640ns});
  CHECK(copy_of(packet.bytes()) ==
        Buffer{0xfe, 0, 0xff, 0xff, 0,    0,    0,    0,    0, 0,    0, 0,   // BTH
               0,    3, 0,    0,    0xa1, 0xb2, 0xc3, 0xd4,                  //
               0,    0, 0,    0x31, 0,    0,    0,    9,    0, 0,    1, 0,   //
               2,    0, 0,    0,    5,    0,    0,    0,    1, 0x10, 0, 10,  //
               0,    1, 0,    1,    0,    0,    0,    0,    0, 0,    1, 2,   //
               0,    0, 0,    0,    0,    0,    0,    0x16});
  const ChannelPacket parsed = parse_channel_packet(packet.bytes()).value();
  CHECK(parsed.header.ack_delay == 640ns);
  CHECK(SackView::parse(parsed.rest()).value().word(0) == 0b10110);
  CHECK_FALSE(SackView::parse(parsed.rest().first(parsed.rest().size() - 4)).has_value());
}

TEST_CASE("a greeting is laid out as documented", "[wire]") {
  sim::HeapPool pool;
  Packet packet = pool.allocate();
  write_greeting(packet, {.kind = Greeting::Kind::welcome,
                          .traffic_class = 0x60,
                          .frame_limit = 4200,
                          .channel = ChannelId{3},
                          .nonce = 0x01020304,
                          .echoed_nonce = 0x0a0b0c0d,
                          .source_core = 2,
                          .destination_core = 5,
                          .max_ack_delay = 50us});
  Buffer expected{0x64, 0,    0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 0,  // BTH
                  0x80, 1,    0,    0,    0, 0, 0, 1,              // DETH
                  1,    0x0e, 1,    3};
  expected.resize(20 + 24);
  expected.insert(expected.end(), {'S', 'P', 'I', 'N',  'D',  'R',  'F',  'T',   //
                                   2,   2,   2,   0x60, 0x10, 0x68, 0,    3,     //
                                   1,   2,   3,   4,    0x0a, 0x0b, 0x0c, 0x0d,  //
                                   4,   2,   5,   3,    0,    50});
  expected.resize(20 + 256);
  CHECK(copy_of(packet.bytes()) == expected);
  CHECK(parse_greeting(segment_of(packet.bytes())).value().echoed_nonce == 0x0a0b0c0d);
}

TEST_CASE("a CNP is laid out as RoCEv2 has it", "[wire]") {
  sim::HeapPool pool;
  Packet packet = pool.allocate();
  write_congestion_notice(packet, Qpn{0x123456});
  Buffer expected{0x81, 0, 0xff, 0xff, 0x40, 0x12, 0x34, 0x56};
  expected.resize(12 + 16);
  CHECK(copy_of(packet.bytes()) == expected);
}

std::uint32_t crc_by_definition(std::uint32_t before, ByteView bytes) {
  std::uint32_t remainder = ~before;
  for (const std::uint8_t byte : bytes) {
    remainder ^= byte;
    for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0xedb88320;
  }
  return ~remainder;
}

TEST_CASE("the CRC agrees with its definition at every length and width", "[wire]") {
  const auto width = static_cast<CrcWidth>(GENERATE(range(0, static_cast<int>(widest_crc) + 1)));
  Random random{1};
  Buffer bytes(9300);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random.next());
  CrcMask ones;
  Buffer masked = bytes;
  for (std::size_t at = 0; at < ones.size(); ++at)
    masked[at] |= ones[at] = static_cast<std::uint8_t>(random.next());

  const std::uint32_t before = random.next32();
  std::uint32_t of_masked = before;
  std::uint32_t of_plain = before;
  for (std::size_t length = 1; length <= bytes.size(); ++length) {
    CAPTURE(width, length);
    const Buffer message = copy_of(ByteView{bytes}.first(length));
    of_masked = crc_by_definition(of_masked, {&masked[length - 1], 1});
    of_plain = crc_by_definition(of_plain, {&bytes[length - 1], 1});
    REQUIRE(crc32(before, ones, message, {}, width) == of_masked);

    Buffer copy(length);
    CopySum sum{.remainder = {}, .size = 1};
    copy_and_sum(copy.data(), message, sum, width);
    REQUIRE(copy == message);
    REQUIRE(crc32(before, {}, message, sum, width) == of_plain);
    // With headers in front, a sum stands in for its bytes, which are not read again.
    copy.insert(copy.begin(), bytes.begin(), bytes.begin() + 48);
    const std::uint32_t of_all = crc32(before, {}, copy, {}, width);
    std::fill(copy.end() - sum.size, copy.end(), 0);
    REQUIRE(crc32(before, {}, copy, sum, width) == of_all);
    if (width >= CrcWidth::bits_256 && length == 4096) CHECK(sum.size == length);
  }
}

TEST_CASE("a VLAN tag, and a checksum left to the port, do not disturb the ICRC", "[wire]") {
  sim::HeapPool pool;
  const bool is_v4 = GENERATE(true, false);
  const AddressPair ends{
      {IpAddress::parse(is_v4 ? "192.0.2.1" : "2001:db8::1").value(), Vlan{0x123}},
      IpAddress::parse(is_v4 ? "192.0.2.2" : "2001:db8::2").value()};
  Packet packet = pool.allocate();
  write_congestion_notice(packet, {});
  FrameTemplate{{.vlan = ends.local.vlan,
                 .source = ends.local.ip,
                 .destination = ends.peer,
                 .traffic_class = 26 << 2},
                Checksum::left_to_port}
      .complete(packet, first_source_port);
  CHECK(copy_of(packet.bytes().subspan(12, 4)) == Buffer{0x81, 0, 3 << 5 | 1, 0x23});
  CHECK(ends_of(packet.data()) == ends);
  CHECK(lacks_checksum(packet.data()) == is_v4);

  for (const Vlan vlan : {Vlan::none, Vlan{7}}) {
    Packet arrived = copy_onto_link(pool, packet.bytes(), {2}, vlan);
    mark_congestion(arrived.data());
    const Frame frame = parse_frame(arrived.bytes()).value();
    CHECK(frame.has_valid_icrc());
    CHECK(frame.envelope.is_marked());
    CHECK(frame.envelope.ends() == AddressPair{{ends.peer, vlan}, ends.local.ip});
  }
}

/// Has one buffer and none for runs, as a DPDK port's. What follows its room must stay zero.
class OneBufferPool final : public PacketPool {
 public:
  explicit OneBufferPool(std::size_t room) : room_(room) { limit_room(room); }

  Packet allocate() override {
    buffer_ = {.data = &bytes_[buffer_headroom], .pool = this};
    return Packet{buffer_};
  }
  bool is_overrun() const {
    return std::ranges::any_of(ByteView{bytes_}.subspan(buffer_headroom + room_), std::identity{});
  }

 private:
  void recycle(wire::Buffer& /*buffer*/) override {}

  std::size_t room_;
  Buffer bytes_ = Buffer(2 * run_room);
  wire::Buffer buffer_;
};

TEST_CASE("a frame too large for a pool's buffers is not copied", "[wire]") {
  const std::size_t room = GENERATE(std::size_t{3648}, buffer_room);
  // Around the edge, with and without Ethernet's header; a jumbo frame; and a run.
  const std::size_t size = room + GENERATE(0U, 1U, 14U, 15U, 5000U, 60000U);
  CAPTURE(room, size);
  sim::HeapPool large;
  Packet frame = large.allocate_run();
  const Envelope envelope{.source = IpAddress::v4(1), .destination = IpAddress::v4(2)};
  std::ranges::fill(frame.append(size - ethernet_header_size - 20 - 8), 0xff);
  prepend_headers(frame, envelope);
  REQUIRE(frame.size() == size);

  OneBufferPool pool{room};
  CHECK(static_cast<bool>(pool.copy_of(frame)) == (size <= room));
  CHECK(static_cast<bool>(copy_onto_link(pool, frame.bytes(), {2}, Vlan{7})) ==
        (size - ethernet_header_size <= room));
  CHECK(static_cast<bool>(splice_body(pool, frame.bytes(), 0, 1, Buffer{1})) == (size <= room));
  CHECK(!splice_body(pool, frame.bytes(), 0, 0, Buffer{1}));
  CHECK(!pool.is_overrun());
}

}  // namespace
}  // namespace spindrift::wire
