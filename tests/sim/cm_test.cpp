// The connection manager's answers to silence, delay and strangers.
#include "sim/await_event.hpp"
#include "support/catch.hpp"

namespace spindrift::sim {
namespace {

using cm::EventType;
using wire::CmKind;

struct Hosts : NonMovable {
  Hosts() {
    world.set_tap([this](const wire::Frame& frame) {
      const auto segment = wire::parse_segment(wire::read_bth(frame.body.data()),
                                               frame.body.subspan(wire::bth_size));
      const wire::CmMessage& message =
          sent.emplace_back(wire::parse_cm_message(segment.value()).value());
      return message.kind != dropped;
    });
  }

  cm::Event await(CmApplication& application, EventType type, Duration limit = 1s) {
    return await_event(world, application, type, limit);
  }
  std::ptrdiff_t count(CmKind kind) const {
    return std::ranges::count(sent, kind, &wire::CmMessage::kind);
  }
  /// Returns the active end and the passive one, once the RTU has been sent.
  std::pair<cm::Identifier&, cm::Identifier&> connect() {
    server.listen();
    cm::Identifier& active = client.connect(server.address);
    cm::Identifier& passive = *await(server, EventType::connect_request).subject;
    passive.accept({}, 2);
    await(client, EventType::connect_response);
    active.establish();
    return {active, passive};
  }

  World world{{.delay = 10us}, 1};
  Host& near = world.add_host();
  Host& far = world.add_host();
  CmApplication client{near};
  CmApplication server{far};
  std::vector<wire::CmMessage> sent;
  std::optional<CmKind> dropped;
};

TEST_CASE("a listener on loopback has no device, and hears its own host", "[cm]") {
  Hosts hosts;
  const auto loopback = wire::IpAddress::v4(0x7f000001);
  REQUIRE(hosts.server.address != loopback);
  cm::Identifier& listener =
      hosts.server.manager.create(hosts.server, cm::PortSpace::tcp, IBV_QPT_RC, 1);
  listener.bind({loopback, CmApplication::port});
  listener.listen(0);
  CHECK(listener.adapter() == nullptr);
  CmApplication neighbour{hosts.far};
  neighbour.connect(loopback);
  CHECK(hosts.await(hosts.server, EventType::connect_request).subject->adapter() != nullptr);
}

TEST_CASE("a request that comes within 100 ms before its listener connects", "[cm]") {
  Hosts hosts;
  const auto space = GENERATE(cm::PortSpace::tcp, cm::PortSpace::udp);
  hosts.client.connect(hosts.server.address, {}, space);
  hosts.world.run_for(GENERATE(1ms, 100ms));
  hosts.dropped = space == cm::PortSpace::tcp ? CmKind::request : CmKind::datagram_request;
  hosts.server.listen(space);
  REQUIRE_FALSE(hosts.server.empty());
  hosts.await(hosts.server, EventType::connect_request).subject->accept({}, 2);
  hosts.await(hosts.client,
              space == cm::PortSpace::tcp ? EventType::connect_response : EventType::established);
  CHECK(hosts.server.empty());
}

TEST_CASE("a request that gets no listener is rejected, and its repeat is not held", "[cm]") {
  Hosts hosts;
  const bool is_sidr = GENERATE(false, true);
  const auto space = is_sidr ? cm::PortSpace::udp : cm::PortSpace::tcp;
  hosts.client.connect(hosts.server.address, {}, space);
  CHECK(hosts.await(hosts.client, is_sidr ? EventType::unreachable : EventType::rejected, 160ms)
            .status == (is_sidr ? 1 : 8));
  const wire::CmMessage repeat = hosts.sent.front();
  hosts.near.device().send({{hosts.near.address()}, hosts.server.address}, 0, repeat);
  hosts.world.run_for(1ms);
  hosts.server.listen(space);
  CHECK(hosts.server.empty());
}

TEST_CASE("a request that is given up before its listener comes is forgotten", "[cm]") {
  Hosts hosts;
  cm::Identifier& active = hosts.client.connect(hosts.server.address);
  hosts.world.run_for(1ms);
  CHECK(hosts.server.manager.early_request_count() == 1);
  hosts.client.manager.destroy(active);
  hosts.world.run_for(1ms);
  hosts.server.listen();
  CHECK(hosts.server.empty());
}

TEST_CASE("only so many requests wait for a listener, and the rest are rejected at once", "[cm]") {
  Hosts hosts;
  constexpr std::size_t most = cm::EarlyRequests::max_count;
  for (std::size_t count = 0; count < most + 5; ++count) {
    hosts.client.connect(hosts.server.address);
    hosts.world.run_for(20us);
  }
  hosts.world.run_for(1ms);
  CHECK(hosts.server.manager.early_request_count() == most);
  CHECK(hosts.count(CmKind::reject) == 5);
  hosts.world.run_for(200ms);
  CHECK(hosts.server.manager.early_request_count() == 0);
}

TEST_CASE("a REJ for a timeout names its sender's CA, and is matched by that", "[cm]") {
  Hosts hosts;
  hosts.server.listen();
  cm::Identifier& active = hosts.client.connect(hosts.server.address);
  cm::Identifier& passive = *hosts.await(hosts.server, EventType::connect_request).subject;
  hosts.dropped = CmKind::reply;
  passive.accept({}, 2);
  hosts.world.run_for(1ms);
  hosts.dropped = CmKind::reject;
  hosts.client.manager.destroy(active);
  hosts.world.run_for(1ms);
  wire::CmMessage rejection = hosts.sent.back();
  REQUIRE((rejection.kind == CmKind::reject && rejection.status == 4));

  // Linux's cm_rej_msg has the length in the top seven bits of byte 9, and the GUID from byte 12.
  wire::Packet packet = hosts.world.pool().allocate();
  wire::write_cm_message(packet, rejection);
  const wire::ByteView body = packet.bytes().last(232);
  CHECK(body[9] == 8 << 1);
  CHECK(wire::Reader{&body[12]}.u64() == hosts.near.device().guid());

  hosts.dropped = CmKind::reply;
  const auto is_heeded = [&] {
    hosts.near.device().send({{hosts.near.address()}, hosts.server.address}, 0, rejection);
    hosts.world.run_for(1ms);
    return !hosts.server.empty();
  };
  ++rejection.guid;
  CHECK_FALSE(is_heeded());
  SECTION("whatever it has for our id") {
    --rejection.guid;
    rejection.remote_id = GENERATE(0U, 12345U);
  }
  SECTION("unless it names none") { rejection.info_size = 0; }
  CHECK(is_heeded());
}

TEST_CASE("a REQ that nobody answers is repeated, and ends as unreachable", "[cm]") {
  Hosts hosts;
  hosts.dropped = CmKind::request;
  const Instant start = hosts.world.now();
  hosts.client.connect(hosts.server.address);
  CHECK(hosts.await(hosts.client, EventType::unreachable, 200s).status == -ETIMEDOUT);
  CHECK((hosts.world.now() - start > 60s && hosts.world.now() - start < 70s));
  CHECK((hosts.count(CmKind::request) > 15 && hosts.count(CmKind::request) < 30));
}

TEST_CASE("an MRA buys a slow application time, once", "[cm]") {
  Hosts hosts;
  hosts.server.listen();
  hosts.client.connect(hosts.server.address);
  cm::Identifier& passive = *hosts.await(hosts.server, EventType::connect_request).subject;
  hosts.world.run_for(100s);
  CHECK(hosts.count(CmKind::receipt) > 0);
  CHECK((hosts.client.empty() && hosts.server.empty()));
  if (GENERATE(true, false)) {
    passive.accept({}, 2);
    hosts.await(hosts.client, EventType::connect_response);
  } else {
    hosts.await(hosts.client, EventType::unreachable, 100s);
    hosts.world.run_for(1ms);
    CHECK_THROWS(passive.accept({}, 2));
  }
}

TEST_CASE("a lost RTU is made up for by a resend, a first packet or a DREQ", "[cm]") {
  Hosts hosts;
  hosts.dropped = CmKind::ready;
  const auto [active, passive] = hosts.connect();
  hosts.world.run_for(1ms);
  REQUIRE(hosts.server.empty());
  SECTION("resend") { hosts.dropped.reset(); }
  SECTION("packet") { passive.notify_established(); }
  SECTION("DREQ") { active.disconnect(); }
  hosts.await(hosts.server, EventType::established);
}

TEST_CASE("a disconnection that is never answered still ends, and then leaves time-wait", "[cm]") {
  Hosts hosts;
  const auto [active, passive] = hosts.connect();
  hosts.await(hosts.server, EventType::established);
  hosts.dropped = CmKind::disconnect_request;
  active.disconnect();
  hosts.await(hosts.client, EventType::disconnected, 200s);
  CHECK(hosts.client.manager.connection_count() == 1);
  hosts.await(hosts.client, EventType::time_wait_exit, 10s);
  CHECK(hosts.client.manager.connection_count() == 0);
}

TEST_CASE("a lost rejection is repeated, with its private data", "[cm]") {
  Hosts hosts;
  hosts.server.listen();
  hosts.client.connect(hosts.server.address);
  hosts.dropped = CmKind::reject;
  cm::Identifier& passive = *hosts.await(hosts.server, EventType::connect_request).subject;
  passive.reject(0, std::array<std::uint8_t, 1>{42});
  hosts.server.manager.destroy(passive);
  hosts.world.run_for(1ms);
  hosts.dropped.reset();
  const cm::Event rejected = hosts.await(hosts.client, EventType::rejected);
  CHECK((rejected.status == 28 && rejected.parameters.private_data.at(0) == 42));
  CHECK(hosts.server.empty());
}

TEST_CASE("requests past the backlog wait their turn and hold no state", "[cm]") {
  Hosts hosts;
  hosts.server.listen(cm::PortSpace::tcp, 2);
  for (int count = 0; count < 10; ++count) hosts.client.connect(hosts.server.address);
  hosts.world.run_for(100ms);
  CHECK(hosts.server.manager.connection_count() == 2);
  for (int count = 0; count < 10; ++count)
    hosts.await(hosts.server, EventType::connect_request, 10s);
  CHECK(hosts.client.empty());
}

TEST_CASE("only the peer, with both ids, can end a connection", "[cm]") {
  Hosts hosts;
  Host& stranger = hosts.world.add_host();
  hosts.connect();
  hosts.await(hosts.server, EventType::established);
  wire::CmMessage forged = hosts.sent.back();
  forged.kind = GENERATE(CmKind::disconnect_request, CmKind::reject);
  const auto send = [&](Host& from) {
    from.device().send({{from.address()}, hosts.server.address}, 0, forged);
    hosts.world.run_for(1ms);
    return !hosts.server.empty();
  };
  CHECK_FALSE(send(stranger));
  ++forged.local_id;
  CHECK_FALSE(send(hosts.near));
  --forged.local_id;
  CHECK(send(hosts.near));
}

TEST_CASE("a request for another transport is rejected with its reason", "[cm]") {
  Hosts hosts;
  hosts.server.listen();
  hosts.dropped = CmKind::request;
  hosts.client.connect(hosts.server.address);
  hosts.world.run_for(1ms);
  wire::CmMessage request = hosts.sent.at(0);
  ++request.transport;
  hosts.dropped.reset();
  hosts.near.device().send({{hosts.near.address()}, hosts.server.address}, 0, request);
  CHECK(hosts.await(hosts.client, EventType::rejected).status == 9);
}

}  // namespace
}  // namespace spindrift::sim
