#include "wire/telemetry.hpp"

#include "sim/heap_pool.hpp"
#include "support/catch.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::wire {
namespace {

Packet bare_probe(PacketPool& pool, const char* address) {
  Packet probe = pool.allocate();
  prepend_channel_headers(probe, {.opcode = channel_opcode::probe}, {});
  const IpAddress ip = IpAddress::parse(address).value();
  FrameTemplate{{.vlan = Vlan{7}, .source = ip, .destination = ip}}.complete(probe, 0xc010);
  return probe;
}

constexpr Hop sample_hop{{0x01000002, 3},       0x0405ns, 0x06070809, 0x0a0b0c, BitRate{100e9},
                         BitRate{16'000'000.0}, 0x2000};

TEST_CASE("telemetry is laid out as the manual's example", "[telemetry]") {
  sim::HeapPool pool;
  const Packet asking =
      with_telemetry(pool, bare_probe(pool, "192.0.2.1").bytes(), {0xa1b2c3d4, BitRate{1e6}, 4096});
  const Packet told = with_hop(pool, asking.bytes(), sample_hop);
  const ByteView body = parse_frame(told.bytes()).value().body;
  const std::vector<std::uint32_t> expected{
      0xfb53504e, 0x494e5431, 0x100f0000, 0x20000907, 0xd4005350, 0xf8000000, 0x01000002,
      0xffff0003, 0x000a0b0c, 0x00000000, 0x00000405, 0x06070809, 0x05f5e100, 0x00003e80,
      0x00002000, 0xa1b2c3d4, 0x000003e8, 0x00001000, 0xfd00ffff};
  Reader in{body.data()};
  for (const std::uint32_t word : expected) CHECK(in.u32() == word);
}

TEST_CASE("eight hops fit, and stripping them gives the frame that was sealed", "[telemetry]") {
  sim::HeapPool pool;
  const Packet bare = bare_probe(pool, GENERATE("192.0.2.1", "2001:db8::1"));
  CHECK_FALSE(find_telemetry(parse_frame(bare.bytes()).value()));
  Packet frame = with_telemetry(pool, bare.bytes(), {});
  for (Hop hop = sample_hop; hop.link.port < 13; ++hop.link.port)
    frame = with_hop(pool, frame.bytes(), hop);
  const ByteView records = find_telemetry(parse_frame(frame.bytes()).value()).value().records;
  REQUIRE(records.size() == max_hops * hop_record_size);
  const Hop latest = read_hop(records.data()).value();
  CHECK((latest.link.port == 10 && latest.queue == sample_hop.queue &&
         latest.rate == sample_hop.rate));
  CHECK(std::ranges::equal(without_telemetry(pool, frame.bytes()).bytes(), bare.bytes()));
}

TEST_CASE("damaged telemetry is refused, or stays inside its frame", "[telemetry]") {
  sim::HeapPool pool;
  const Packet asking = with_telemetry(pool, bare_probe(pool, "192.0.2.1").bytes(), {});
  const Packet sound = with_hop(pool, asking.bytes(), sample_hop);
  int refused = 0;
  for (std::size_t at = 0; at < 24; ++at) {
    for (unsigned change = 1; change < 256; ++change) {
      Packet frame = pool.copy_of(sound.bytes());
      frame.data()[body_offset(frame.data()) + at] ^= static_cast<std::uint8_t>(change);
      if (!find_telemetry(parse_frame(frame.bytes()).value())) {
        ++refused;
      } else if (without_telemetry(pool, frame.bytes()).size() >= frame.size()) {
        FAIL("byte " << at);
      }
    }
  }
  CHECK(refused > 14 * 255);
  const std::vector<std::uint8_t> unknown(hop_record_size, 0xff);
  CHECK_FALSE(read_hop(unknown.data()));
}

}  // namespace
}  // namespace spindrift::wire
