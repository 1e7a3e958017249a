// SRD's placement, and what it does about peers that are gone, foreign or hostile.
#include <deque>
#include <utility>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

constexpr std::uint32_t block = 4096;

/// `a` starts with random bytes and `b` with zeros.
struct SrdPair {
  explicit SrdPair(std::uint32_t size = 16 * block, const HostOptions& of_b = {})
      : a(world, HostOptions{}, size, abi::srd_type), b(world, of_b, size, abi::srd_type) {
    a.fill(world.random());
  }

  ibv_wc_status perform(ibv_wr_opcode opcode, std::uint32_t length) {
    a.post(opcode, b, length);
    return await(world, a.qp);
  }

  /// Shows each SRD packet with its channel's, and drops it unless `keep` says otherwise.
  void watch(const std::function<bool(const wire::SrdPacket&, const wire::ChannelPacket&)>& keep) {
    world.set_tap([keep](const wire::Frame& frame) {
      const auto packet = wire::parse_channel_packet(frame.body);
      if (!packet || packet->bth.opcode != wire::channel_opcode::srd) return true;
      return keep(wire::parse_srd(*packet).value(), *packet);
    });
  }

  World world{{.delay = 10us}, 1};
  Side a;
  Side b;
};

TEST_CASE("each SRD block has its own address, and is stored though the first is lost", "[srd]") {
  SrdPair pair;
  const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ);
  const bool is_read = opcode == IBV_WR_RDMA_READ;
  Side& requester = is_read ? pair.b : pair.a;
  const Side& target = is_read ? pair.a : pair.b;
  pair.b.post_receive(0);
  pair.watch([&](const wire::SrdPacket& packet, const wire::ChannelPacket& carrier) {
    CHECK(carrier.header.order == 0);
    if (packet.payload.size() != block) return true;
    CHECK(packet.address == target.address(packet.offset));
    CHECK(packet.rkey == target.key);
    return packet.offset != 0;
  });
  requester.post(opcode, target, 16 * block);
  const auto rest = [](const Side& side) { return std::span{side.bytes}.subspan(block); };
  REQUIRE(
      pair.world.run_until([&] { return std::ranges::equal(rest(pair.a), rest(pair.b)); }, 1ms));
  pair.world.run_for(100us);
  CHECK(pair.b.bytes.front() == 0);
  CHECK(pair.b.host.slice().core().spray.early.used == 0);
  CHECK(!pair.b.qp.poll_receive());
  CHECK(!requester.qp.poll_send());

  pair.world.set_tap({});
  CHECK(await(pair.world, requester.qp) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.b.qp.poll_receive().has_value() != is_read);
}

TEST_CASE("a channel's acknowledgement completes no SRD request", "[srd]") {
  SrdPair pair;
  pair.b.application.memory().lateness = 1;
  pair.a.post(IBV_WR_RDMA_WRITE, pair.b, block);
  pair.world.run_for(10ms);
  CHECK(pair.b.rc().rx_write_requests == 1);
  CHECK(pair.a.host.slice().core().spray.retained.used == 0);
  CHECK(!pair.a.qp.poll_send());
  pair.b.application.memory().lateness = 0;
  CHECK(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
}

TEST_CASE("an SRD peer that has gone, or is foreign, fails its own requests only", "[srd]") {
  SrdPair pair;
  const bool is_foreign = GENERATE(false, true);
  Side other{pair.world,
             {.device = {.name = "other", .spray = !is_foreign}},
             block,
             is_foreign ? IBV_QPT_RC : abi::srd_type};
  if (!is_foreign) {
    pair.a.post(IBV_WR_RDMA_WRITE, other, block);
    REQUIRE(await(pair.world, pair.a.qp) == IBV_WC_SUCCESS);
    other.host.pause(1h);
  }
  const Instant start = pair.world.now();
  for (int count = 0; count < 100; ++count) pair.a.post(IBV_WR_RDMA_WRITE, other, block);
  // Many more than its queue holds go past those.
  for (int count = 0; count < 500; ++count)
    REQUIRE(pair.perform(IBV_WR_RDMA_WRITE, block) == IBV_WC_SUCCESS);
  CHECK(pair.world.now() - start < 20ms);
  for (int count = 0; count < 100; ++count) {
    REQUIRE(await(pair.world, pair.a.qp) ==
            (is_foreign ? IBV_WC_RESP_TIMEOUT_ERR : IBV_WC_RETRY_EXC_ERR));
  }
  CHECK(pair.world.now() - start < 1s);
  CHECK(pair.a.qp.state() == IBV_QPS_RTS);
  CHECK(pair.perform(IBV_WR_RDMA_READ, block) == IBV_WC_SUCCESS);
}

TEST_CASE("an engine from before SRD fails it at once, and is sent none", "[srd]") {
  SrdPair pair;
  pair.world.set_tap([&](const wire::Frame& frame) {
    const wire::Bth bth = wire::read_bth(frame.body.data());
    CHECK(bth.opcode != wire::channel_opcode::srd);
    const auto segment = wire::parse_segment(bth, frame.body.subspan(wire::bth_size));
    auto greeting = segment ? wire::parse_greeting(*segment) : std::nullopt;
    if (!greeting || frame.envelope.source != pair.b.host.address()) return true;
    greeting->takes_srd = false;
    wire::Packet older = pair.world.pool().allocate();
    wire::write_greeting(older, *greeting);
    wire::FrameTemplate{frame.envelope}.complete(older, frame.envelope.source_port);
    pair.b.host.inject(std::move(older));
    return false;
  });
  for (int count = 0; count < 2; ++count) {
    pair.a.post(IBV_WR_RDMA_WRITE, pair.b, block);
    CHECK(await(pair.world, pair.a.qp, 1ms) == IBV_WC_RESP_TIMEOUT_ERR);
  }
}

TEST_CASE("an SRD request does not fail for a channel that the peer has forgotten", "[srd]") {
  SrdPair pair;
  // A connected queue pair keeps this end's.
  Application::QueuePair connected{pair.a.application};
  connected.connect(pair.b.host.address(), pair.b.qp.number(), {});
  REQUIRE(pair.perform(IBV_WR_RDMA_WRITE, block) == IBV_WC_SUCCESS);
  pair.world.run_for(40s);
  REQUIRE(pair.b.host.slice().endpoint().status().empty());
  CHECK(pair.perform(IBV_WR_RDMA_WRITE, block) == IBV_WC_SUCCESS);
  CHECK(pair.a.spray().channel_restarts == 1);
}

TEST_CASE("SRD keeps to the lesser MTU, and gives up on a path that drops large frames", "[srd]") {
  HostOptions small;
  small.device.link_state.mtu = IBV_MTU_1024;
  small.device.link_state.frame_limit = 1500;
  SrdPair pair{16 * block, small};
  CHECK(pair.perform(IBV_WR_SEND, 1025) == IBV_WC_LOC_LEN_ERR);
  CHECK(pair.perform(IBV_WR_RDMA_WRITE, 16 * block) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
  CHECK(pair.a.rc().srd_sent == 64);

  pair.world.set_tap([](const wire::Frame& frame) { return frame.ip_packet.size() < 1000; });
  CHECK(pair.perform(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), block) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.perform(IBV_WR_RDMA_READ, 100) == IBV_WC_SUCCESS);
}

TEST_CASE("an SRD READ whose data is lost fails, though others keep coming", "[srd]") {
  SrdPair pair;
  pair.world.set_tap([](const wire::Frame& frame) { return frame.ip_packet.size() < 2000; });
  Application::QueuePair other{pair.a.application, {abi::srd_type}};
  other.make_ready();
  pair.a.post(IBV_WR_RDMA_READ, pair.b, block);
  std::optional<ibv_wc> lost;
  for (int count = 0; count < 100 && !lost; ++count, lost = pair.a.qp.poll_send()) {
    pair.a.post(other, IBV_WR_RDMA_READ, pair.b, 1000);
    pair.world.run_for(20ms);
  }
  CHECK(lost.value().status == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("many SRD queue pairs read from one peer in turn, and do not overload it", "[srd]") {
  World world{{.rate = BitRate::gigabits(1), .delay = 10us}, 1};
  Side a{world, HostOptions{}, block, abi::srd_type};
  const Side b{world, HostOptions{}, block, abi::srd_type};
  Completions completions{a.application, 1 << 18};
  std::deque<Application::QueuePair> readers;
  while (readers.size() < 300) {
    Application::QueuePair& reader = readers.emplace_back(
        a.application,
        QueuePairOptions{.type = abi::srd_type, .depth = 512, .completions = &completions});
    reader.make_ready();
    for (int count = 0; count < 512; ++count) a.post(reader, IBV_WR_RDMA_READ, b, block);
  }
  // What the first has outstanding must not keep the window shut.
  world.run_for(1ms);
  readers.pop_front();
  std::map<std::uint32_t, int> served;
  int failures = 0;
  REQUIRE(world.run_until(
      [&] {
        while (const auto done = completions.poll())
          ++(done->status == IBV_WC_SUCCESS ? served[done->qp_num] : failures);
        return served.size() >= readers.size();
      },
      4s));
  CHECK(failures == 0);
  CHECK(b.rc().srd_overloaded == 0);
}

TEST_CASE("an SRD request with the wrong Q_Key is refused, and counted", "[srd]") {
  SrdPair pair;
  abi::SendEntry::Datagram to = pair.b.qp.as_destination();
  ++to.qkey;
  REQUIRE(pair.a.qp.post_to(to, {}) == 0);
  CHECK(await(pair.world, pair.a.qp) == IBV_WC_REM_INV_RD_REQ_ERR);
  CHECK(pair.b.rc().bad_qkey == 1);
}

TEST_CASE("SRD refuses a fence, which it could not honour", "[srd]") {
  SrdPair pair;
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_FENCE;
  CHECK(pair.a.qp.post_to(pair.b.qp.as_destination(), request) == EINVAL);
}

TEST_CASE("a fault in one SRD message leaves the others in its burst alone", "[srd]") {
  SrdPair pair;
  const bool is_local = GENERATE(false, true);
  Side& faulty = is_local ? pair.a : pair.b;
  const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  faulty.application.memory().permits = [&](const memory::Copy& copy) {
    return copy.address != faulty.address(block);
  };
  for (std::size_t at = 0; at < 4; ++at) pair.a.post(opcode, pair.b, block, at * block);
  std::map<ibv_wc_status, int> counts;
  for (int count = 0; count < 4; ++count) ++counts[await(pair.world, pair.a.qp, 1ms)];
  CHECK(counts[IBV_WC_SUCCESS] == 3);
  CHECK(counts[is_local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR] == 1);
}

TEST_CASE("an SRD SEND waits for a receive without filling the channel", "[srd]") {
  SrdPair pair;
  pair.a.post(IBV_WR_SEND, pair.b, block);
  pair.world.run_for(1s);
  CHECK(pair.b.rc().out_of_buffer > 10);
  CHECK(pair.b.rc().out_of_buffer < 2000);
  CHECK(pair.perform(IBV_WR_RDMA_WRITE, 1) == IBV_WC_SUCCESS);
  pair.b.post_receive(block);
  CHECK(await(pair.world, pair.a.qp, 10ms) == IBV_WC_SUCCESS);
  CHECK(pair.b.rc().rx_send_requests == 1);
}

TEST_CASE("SRD takes no data and no answer that does not fit its request", "[srd]") {
  SrdPair pair;
  using Change = void (*)(wire::SrdPacket&);
  const Change change =
      GENERATE(Change{[](wire::SrdPacket& data) { ++data.rkey; }},
               Change{[](wire::SrdPacket& data) { ++data.address; }},
               Change{[](wire::SrdPacket& data) { data.message = data.message + 1; }},
               Change{[](wire::SrdPacket& data) { data.source = wire::Qpn{16}; }},
               Change{[](wire::SrdPacket& data) {
                 data.offset = data.length;
                 data.address += std::exchange(data.length, 2 * data.length);
               }},
               Change{[](wire::SrdPacket& data) { data.kind = wire::SrdKind::answers; }});
  pair.world.set_tap([&](const wire::Frame& frame) {
    auto carrier = wire::parse_channel_packet(frame.body);
    auto data = carrier && carrier->bth.opcode == wire::channel_opcode::srd
                    ? wire::parse_srd(*carrier)
                    : std::nullopt;
    if (!data || data->kind != wire::SrdKind::data) return true;
    change(*data);
    const bool is_answer = data->kind == wire::SrdKind::answers;
    wire::Packet forged = pair.world.pool().copy_of(is_answer ? wire::ByteView{} : data->payload);
    if (is_answer)
      wire::SrdAnswer{data->message, wire::SrdStatus::done, data->length}.append_to(forged);
    wire::wrap_srd(forged, *data);
    wire::make_room_for_channel_header(forged);
    carrier->header.source = data->source;
    wire::write_channel_header(carrier->header, forged.data());
    wire::FrameTemplate{frame.envelope}.complete(forged, frame.envelope.source_port);
    pair.b.host.inject(std::move(forged));
    return false;
  });
  const std::vector<std::uint8_t> before = pair.a.bytes;
  CHECK(pair.perform(IBV_WR_RDMA_READ, 1000) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.a.rc().srd_ignored == 1);
  CHECK(pair.a.bytes == before);
}

TEST_CASE("SRD's packets are those of the specification", "[srd]") {
  HeapPool pool;
  wire::Packet packet = pool.copy_of(std::array<std::uint8_t, 2>{'h', 'i'});
  wire::wrap_srd(packet, {.kind = wire::SrdKind::write,
                          .destination = wire::Qpn{0x123456},
                          .message = wire::MessageId{7},
                          .qkey = 0x11111111,
                          .rkey = 0xa0b0c0d0,
                          .address = 0x7f0000002000,
                          .length = 0x1002,
                          .offset = 0x1000});
  const std::vector<std::uint8_t> expected{
      0xf8, 0x20, 0xff, 0xff, 0x00, 0x12, 0x34, 0x56, 0x02, 0x00, 0x00, 0x07, 0x11, 0x11,
      0x11, 0x11, 0xa0, 0xb0, 0xc0, 0xd0, 0x00, 0x00, 0x7f, 0x00, 0x00, 0x00, 0x20, 0x00,
      0x00, 0x00, 0x10, 0x02, 0x00, 0x00, 0x10, 0x00, 0x68, 0x69, 0x00, 0x00};
  CHECK(std::ranges::equal(packet.bytes(), expected));

  wire::make_room_for_channel_header(packet);
  wire::write_channel_header({}, packet.data());
  const auto parse = [&] {
    return wire::parse_srd(wire::parse_channel_packet(packet.bytes()).value());
  };
  CHECK(parse().value().payload.size() == 2);
  --packet.data()[wire::bth_size + wire::channel_header_size + 19];  // now it ends past its message
  CHECK(!parse());
}

}  // namespace
}  // namespace spindrift::sim
