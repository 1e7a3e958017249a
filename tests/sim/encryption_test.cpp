// What honest hosts get under a key.
#include <fmt/ranges.h>

#include <fcntl.h>

#include <fstream>

#include "fabric/pcap_writer.hpp"
#include "sim/keyed_pair.hpp"
#include "wire/greeting.hpp"

namespace spindrift::sim {
namespace {

using handshake::Protection;

bool has_bytes(const std::vector<Recorded>& frames, wire::ByteView bytes) {
  return std::ranges::any_of(frames, [&](const Recorded& frame) {
    return !std::ranges::search(frame.payload, bytes).empty();
  });
}

TEST_CASE("under a key every service works, and the wire shows nothing of it", "[keys]") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, abi::srd_type);
  const bool takes_runs = GENERATE(false, true);
  const auto frame_limit = GENERATE(as<std::uint16_t>{}, 4200, 9000, 1476);
  if (type != IBV_QPT_RC && frame_limit < 4200) return;  // Only RC cuts its packets to fit.
  CAPTURE(type, takes_runs, frame_limit);
  KeyedPair pair{
      {type,
       {.size = 256 << 10, .frame_limit = frame_limit, .cores = 2, .takes_runs = takes_runs}}};
  for (int round = 0; round < 8; ++round)
    REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, 256 << 10) == IBV_WC_SUCCESS);
  pair.world.run_for(1ms);
  CHECK(pair.a.bytes == pair.b->bytes);

  std::array<std::uint8_t, 8> address{};
  wire::Writer{address.data()}.u64(pair.b->address());
  CHECK(!has_bytes(pair.wire, address));
  CHECK(!has_bytes(pair.wire, std::span{pair.a.bytes}.first(16)));
  for (const Recorded& frame : pair.wire) {
    REQUIRE((frame.is_sealed() || frame.payload[0] == wire::channel_opcode::handshake));
    REQUIRE(28 + frame.payload.size() <= frame_limit + wire::sealing_overhead);
  }
  for (const Side* side : {&pair.a, &*pair.b}) {
    CHECK(peer_of(*side).protection == Protection::sealed);
    for (const char* counter : {"rx_tag_errors", "rx_replays", "rx_unknown_epoch", "rx_unsealed",
                                "tx_too_long", "tx_no_keys", "tx_dropped", "spray_resent"})
      CHECK(side->total(counter) == 0);
  }
}

TEST_CASE("a handshake fits the narrowest link", "[keys]") {
  KeyedPair pair{{.pair = {.connection = {.mtu = IBV_MTU_256},
                           .frame_limit = 256 + wire::max_ip_overhead - 20}}};
  CHECK(pair.transfer(IBV_WR_RDMA_WRITE, 4096) == IBV_WC_SUCCESS);
  CHECK(pair.a.total("tx_too_long") + pair.b->total("tx_too_long") == 0);
}

TEST_CASE("a handshake survives the loss of each of its packets", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD}};
  std::map<std::uint8_t, int> copies;
  pair.passes = [&](const Recorded& frame) {
    return frame.is_sealed() || ++copies[frame.payload[wire::bth_size + 1]] > 2;
  };
  pair.b->post_receive(1000);
  pair.send_datagram();
  pair.world.run_for(1s);
  CHECK(copies.size() == 4);
  CHECK(pair.take_receives() == 1);
  CHECK(pair.a.total("handshakes") == 1);
}

TEST_CASE("probes carry telemetry outside their seal", "[keys]") {
  KeyedPair pair{{.pair = {.fabric = {.rate = BitRate::gigabits(10), .delay = 2us},
                           .algorithm = congestion::find_algorithm("hpcc").value()}}};
  for (int round = 0; round < 200; ++round)
    REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, 64 << 10) == IBV_WC_SUCCESS);
  CHECK(std::ranges::any_of(pair.wire, [](const auto& each) { return each.payload[0] == 0xfb; }));
  CHECK(pair.a.total("spray_telemetry_fallbacks") == 0);
  CHECK(pair.b->total("rx_unsealed") + pair.b->total("rx_tag_errors") == 0);
}

TEST_CASE("datagrams that outrun the first handshake are not lost", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD, {.fabric = {.rate = BitRate::gigabits(10), .delay = 5ms}}}};
  constexpr std::size_t count = 3000;
  std::size_t posted = 0;
  std::size_t sent = 0;
  pair.world.run_until(
      [&] {
        while (pair.a.qp.poll_send()) ++sent;
        for (; posted < count && posted - sent < 100; ++posted) pair.send_datagram();
        return false;
      },
      100ms);
  CHECK(std::ranges::count_if(pair.wire, &Recorded::is_sealed) == count);
  CHECK(pair.a.total("tx_no_keys") == 0);
}

TEST_CASE("what waits for a peer that never answers is dropped and counted", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD}};
  pair.passes = [](const Recorded& /*any*/) { return false; };
  pair.send_datagram();
  pair.world.run_for(1s);
  CHECK(peer_of(pair.a).protection == Protection::handshake);
  pair.world.run_for(90s);
  CHECK(pair.a.total("tx_no_keys") == 1);
  CHECK(pair.a.total("handshake_timeouts") > 0);
  CHECK(std::ranges::none_of(pair.wire, &Recorded::is_sealed));
  CHECK(exchange_of(pair.a).peers().empty());
  CHECK(pair.world.pool().in_use() == 0);
}

TEST_CASE("the first datagrams to a peer that has restarted arrive, once", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD}};
  pair.send_datagram();
  pair.world.run_for(1ms);
  Host& host = pair.b->host;
  pair.b.reset();
  host.restart();
  pair.b.emplace(pair.world, host, 0, 4096, IBV_QPT_UD);
  pair.b->qp.make_ready();
  for (int count = 0; count < 8; ++count) pair.b->post_receive(1000);
  for (int count = 0; count < 3; ++count) pair.send_datagram();
  pair.world.run_for(2s);
  CHECK(pair.take_receives() == 3);
  CHECK(pair.b->total("rx_unknown_epoch") == 3);
  CHECK(pair.b->total("rx_unwanted") == 0);
}

TEST_CASE("a peer that comes back without its key no longer shows as protected", "[keys]") {
  KeyedPair pair;
  pair.world.run_for(2s);
  REQUIRE(peer_of(*pair.b).protection == Protection::sealed);
  wire::Packet hello = pair.world.pool().allocate();
  wire::write_greeting(hello, {});
  pair.inject(pair.with_icrc(std::move(hello), pair.a.host.address()));
  CHECK(peer_of(*pair.b).protection == Protection::peer_has_no_key);
}

TEST_CASE("keys are renewed by use and by age, and no request notices", "[keys]") {
  const auto lifetime = GENERATE(net::KeyLifetime{.bytes = 1 << 20},
                                 net::KeyLifetime{.packets = 200}, net::KeyLifetime{.time = 1ms});
  KeyedPair pair{{abi::srd_type, {.fabric = {.delay = 30us}}, 1, lifetime}};
  for (int round = 0; round < 200; ++round)
    REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, 64 << 10) == IBV_WC_SUCCESS);
  CHECK(pair.a.total("handshakes") >= 8);
  for (const char* counter : {"spray_channel_restarts", "spray_resent", "rx_unknown_epoch"})
    CHECK(pair.a.total(counter) + pair.b->total(counter) == 0);
}

TEST_CASE("a key that cannot be renewed stops at its limit", "[keys]") {
  constexpr std::uint64_t bytes = 1 << 20;
  KeyedPair pair{{.pair = {.connection = {.timeout = 0}}, .lifetime = {.bytes = bytes}}};
  pair.passes = &Recorded::is_sealed;
  for (int round = 0; round < 100; ++round) pair.a.post(IBV_WR_RDMA_WRITE, *pair.b, 64 << 10);
  pair.world.run_for(1s);
  std::uint64_t most = 0;
  for (const auto& [key, use] : pair.witness.uses) most = std::max(most, use.bytes);
  CHECK(most > 3 * bytes);
  CHECK(most <= net::KeyLifetime::grace * bytes + wire::buffer_room);

  pair.passes = [](const Recorded& /*any*/) { return true; };
  for (int round = 0; round < 100; ++round) REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b->bytes);
}

TEST_CASE("a cluster key is rotated under traffic, one host at a time", "[keys]") {
  KeyedPair pair{{GENERATE(IBV_QPT_RC, abi::srd_type)}};
  const auto go_on = [&] {
    for (const Instant end = pair.world.now() + 1100ms; pair.world.now() < end;) {
      REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, 8192) == IBV_WC_SUCCESS);
      pair.world.run_for(5ms);
    }
  };
  go_on();
  const auto old_key = peer_of(pair.a).key;
  for (const std::string& text : {key_line(1) + key_line(2), std::string{"damaged"},
                                  key_line(2) + key_line(1), key_line(2)}) {
    for (const auto& file : pair.files) {
      *file = text;
      go_on();
    }
  }
  CHECK(peer_of(pair.a).key != old_key);
  CHECK(peer_of(*pair.b).key == crypto::parse_keys(key_line(2)).front()->id());
  CHECK(pair.a.total("spray_channel_restarts") + pair.b->total("spray_channel_restarts") == 0);
  CHECK(std::ranges::count_if(pair.log, [](const std::string& line) {
          return line.find("the keys stay as they were: line 1") != std::string::npos;
        }) == 2);
}

TEST_CASE("a key that is taken out of the file opens nothing any more", "[keys]") {
  KeyedPair pair;
  *pair.files[1] = key_line(2);
  pair.world.run_for(1100ms);
  CHECK(pair.transfer(IBV_WR_RDMA_WRITE, 4096) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.b->is_blank());
  CHECK(peer_of(pair.a).protection == Protection::wrong_key);
}

TEST_CASE("under a key a datagram to a group fails, and nothing leaves", "[keys]") {
  KeyedPair pair{{IBV_QPT_UD}};
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  const wire::IpAddress group = wire::IpAddress::parse("239.1.2.3").value();
  REQUIRE(pair.a.qp.post_to(client::destination_of({group.bytes, 0xffffff}), request) == 0);
  CHECK(await(pair.world, pair.a.qp) == IBV_WC_LOC_QP_OP_ERR);
  CHECK(pair.wire.empty());
  CHECK(pair.a.total("unreliable_sent") == 0);
  CHECK_THROWS_AS(pair.a.host.device().set_membership(group, wire::Qpn{pair.a.qp.number()}, true),
                  std::system_error);
}

// The product has no way to export a key. tests/system/test_encryption.py reads what this leaves.
TEST_CASE("a WRITE's capture and its packet keys are exported", "[keys]") {
  KeyedPair pair;
  constexpr std::string_view text = "no byte is ever wrong";
  std::ranges::copy(text, pair.a.bytes.begin());
  REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, text.size()) == IBV_WC_SUCCESS);
  const char* directory = std::getenv("SPINDRIFT_TEST_EXPORT");
  if (directory == nullptr) return;
  const std::filesystem::path into{directory};
  std::ofstream keys{into / "keys"};
  for (const auto& [key, use] : pair.witness.uses)
    keys << fmt::format("{:02x} {:02x}\n", fmt::join(key, ""), fmt::join(use.iv, ""));
  std::ofstream{into / "target"} << pair.b->address() << ' ' << pair.b->key;
  fabric::PcapWriter capture{os::Descriptor{::creat((into / "lab.pcap").c_str(), 0600)}};
  for (const Recorded& frame : pair.wire) {
    wire::Packet packet = pair.world.pool().copy_of(frame.payload);
    wire::prepend_headers(packet, frame.envelope);
    capture.write(packet.bytes(), {});
  }
  CHECK(!capture.flush());
}

}  // namespace
}  // namespace spindrift::sim
