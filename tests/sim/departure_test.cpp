// A receiver leaves as soon as it has received, and its peer's send succeeds all the same.
#include "sim/await_event.hpp"
#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

/// `b`'s end can be destroyed.
struct Leaver : Pair {
  explicit Leaver(const PairOptions& options) : Pair(options) {
    connect(sender, *receiver, options.connection);
    world.run_for(50ms);
  }

  void receive_and_leave(bool destroys) {
    ibv_sge range{b.address(), 8, b.key};
    REQUIRE(receiver->post(ibv_recv_wr{0, nullptr, &range, 1}) == 0);
    a.post(sender, IBV_WR_SEND, b, 8);
    REQUIRE(world.run_until([&] { return receiver->poll_receive().has_value(); }, 10s));
    destroys ? receiver.reset() : receiver->move_to(IBV_QPS_ERR);
  }

  Application::QueuePair sender{a.application};
  std::optional<Application::QueuePair> receiver{std::in_place, b.application};
};

TEST_CASE("a delivered send succeeds though its ACK is lost and its receiver has left", "[rc]") {
  const bool destroys = GENERATE(true, false);
  Leaver pair{{.spray = GENERATE(true, false), .connection = {.timeout = 18}}};
  bool is_cut = true;
  pair.world.set_tap([&](const wire::Frame& frame) {
    return !is_cut || frame.envelope.source != pair.b.host.address();
  });
  pair.receive_and_leave(destroys);
  pair.world.run_for(3s);  // long enough to end a channel
  is_cut = false;
  CHECK(pair.await(pair.sender) == IBV_WC_SUCCESS);

  // What it never executed is not acknowledged.
  pair.a.post(pair.sender, IBV_WR_RDMA_WRITE, pair.b, 8);
  CHECK(pair.await(pair.sender) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("a delivered send succeeds at once though its receiver's link is full", "[rc]") {
  const bool destroys = GENERATE(true, false);
  Leaver pair{{.fabric = {.rate = BitRate::gigabits(1), .delay = 5ms},
               .spray = GENERATE(true, false),
               .connection = {.timeout = 0},
               .size = 1 << 20}};
  for (int count = 0; count < 100; ++count) pair.b.post(IBV_WR_RDMA_WRITE, pair.a, 1 << 20);
  pair.world.run_for(30ms);
  pair.receive_and_leave(destroys);
  CHECK(pair.await(pair.sender) == IBV_WC_SUCCESS);
}

TEST_CASE("a receive completes only after the READs before it have been answered", "[rc]") {
  Leaver pair{{.fabric = {.rate = BitRate::gigabits(10), .delay = 100us}, .size = 4 << 20}};
  pair.a.post(pair.sender, IBV_WR_RDMA_READ, pair.b, 4 << 20);
  pair.receive_and_leave(GENERATE(true, false));
  CHECK(pair.await(pair.sender) == IBV_WC_SUCCESS);
  CHECK(pair.await(pair.sender) == IBV_WC_SUCCESS);
}

TEST_CASE("a delivered send has succeeded when its sender hears of the disconnection", "[rc]") {
  Leaver pair{{.spray = GENERATE(true, false), .cores = GENERATE(1U, 2U)}};
  CmApplication client{pair.a.host};
  CmApplication server{pair.b.host};
  server.listen();
  cm::Identifier& active = client.connect(server.address, {.qp = pair.sender.number()});
  cm::Identifier& passive =
      *await_event(pair.world, server, cm::EventType::connect_request).subject;
  passive.accept({.qp = pair.receiver->number()}, 2);
  await_event(pair.world, client, cm::EventType::connect_response);
  active.establish();
  await_event(pair.world, server, cm::EventType::established);

  // Every path is slower than the DREQ's: what leaves before that does not arrive in time.
  bool is_cut = true;
  pair.world.set_tap([&](const wire::Frame& frame) {
    return !is_cut || frame.envelope.source != pair.b.host.address();
  });
  pair.receive_and_leave(GENERATE(true, false));
  pair.world.run_for(5us);
  is_cut = false;
  passive.disconnect();
  await_event(pair.world, client, cm::EventType::disconnected);
  pair.world.run_for(1us);
  pair.sender.move_to(IBV_QPS_ERR);  // as rdma_disconnect does
  CHECK(pair.await(pair.sender) == IBV_WC_SUCCESS);
}

TEST_CASE("a queue pair that has been reset acknowledges nothing of its last connection", "[rc]") {
  Leaver pair{{.spray = GENERATE(true, false)}};
  pair.receive_and_leave(false);
  REQUIRE(pair.await(pair.sender) == IBV_WC_SUCCESS);
  pair.receiver->move_to(IBV_QPS_RESET);
  pair.sender.move_to(IBV_QPS_RESET);
  pair.sender.connect(pair.receiver->address(), pair.receiver->number(), {});
  pair.a.post(pair.sender, IBV_WR_SEND, pair.b, 8);
  CHECK(pair.await(pair.sender) == IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace spindrift::sim
