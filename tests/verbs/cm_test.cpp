// rdma_cm, through stock librdmacm. SPINDRIFT_TEST_ADDRESS is the listener's (127.0.0.1).
#include <arpa/inet.h>
#include <fcntl.h>
#include <malloc.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

using Id = std::unique_ptr<rdma_cm_id, Destroyer<rdma_destroy_ep>>;

struct SocketAddress {
  explicit SocketAddress(const char* text, std::uint16_t port = 0) : v4{AF_INET, port, {}, {}} {
    REQUIRE(::inet_pton(AF_INET, text, &v4.sin_addr) == 1);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&v4); }

  sockaddr_in v4;
};

const char* own_address() {
  const char* address = std::getenv("SPINDRIFT_TEST_ADDRESS");
  return address != nullptr ? address : "127.0.0.1";
}

int errno_of(int result) { return result == 0 ? 0 : errno; }

/// A copy, which has been acknowledged.
struct Event : rdma_cm_event {
  Bytes data;
};

class Events {
 public:
  rdma_event_channel* get() const { return channel_.get(); }

  Id create(rdma_port_space space = RDMA_PS_TCP) const {
    rdma_cm_id* id = nullptr;
    REQUIRE(rdma_create_id(get(), &id, nullptr, space) == 0);
    return Id{id};
  }

  Id listen(const char* address = own_address(), rdma_port_space space = RDMA_PS_TCP) const {
    Id id = create(space);
    REQUIRE(rdma_bind_addr(id.get(), SocketAddress{address}.get()) == 0);
    REQUIRE(rdma_listen(id.get(), 0) == 0);
    return id;
  }

  Id route_to(std::uint16_t port, rdma_port_space space = RDMA_PS_TCP) const {
    Id id = create(space);
    REQUIRE(rdma_resolve_addr(id.get(), nullptr, SocketAddress{own_address(), port}.get(), 2000) ==
            0);
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    REQUIRE(rdma_resolve_route(id.get(), 2000) == 0);
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }

  /// Passes over the end of time-wait, which comes when it likes.
  Event await(rdma_cm_event_type type) const {
    for (;;) {
      rdma_cm_event* event = nullptr;
      REQUIRE(eventually([&] { return is_readable(get()->fd); }));
      REQUIRE(rdma_get_cm_event(get(), &event) == 0);
      const auto* data = static_cast<const std::uint8_t*>(event->param.conn.private_data);
      Event copy{*event, {data, data + event->param.conn.private_data_len}};
      rdma_ack_cm_event(event);
      if (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT) continue;
      REQUIRE(copy.event == type);
      return copy;
    }
  }

 private:
  std::unique_ptr<rdma_event_channel, Destroyer<rdma_destroy_event_channel>> channel_{
      made(rdma_create_event_channel())};
};

void add_qp(const Id& id) {
  ibv_qp_init_attr wanted{};
  wanted.cap = {2, 2, 1, 1, 16};
  wanted.qp_type = id->qp_type;
  wanted.sq_sig_all = 1;
  REQUIRE(rdma_create_qp(id.get(), nullptr, &wanted) == 0);
}

rdma_conn_param saying(const Bytes& data) {
  return {data.data(), static_cast<std::uint8_t>(data.size()), 0, 0, 0, 7, 7, 0, 0};
}

Id connect(const Events& events, std::uint16_t port) {
  Id id = events.route_to(port);
  add_qp(id);
  REQUIRE(rdma_connect(id.get(), nullptr) == 0);
  return id;
}

Id accept(const Events& events) {
  Id id{events.await(RDMA_CM_EVENT_CONNECT_REQUEST).id};
  add_qp(id);
  REQUIRE(rdma_accept(id.get(), nullptr) == 0);
  return id;
}

void check_that_it_carries(const Id& from, const Id& to) {
  Bytes sent = pattern(16);
  Bytes received(16);
  const Region region{made(rdma_reg_msgs(to.get(), received.data(), received.size()))};
  REQUIRE(rdma_post_recv(to.get(), nullptr, received.data(), received.size(), region.get()) == 0);
  REQUIRE(rdma_post_send(from.get(), nullptr, sent.data(), sent.size(), nullptr, IBV_SEND_INLINE) ==
          0);
  CHECK(End::await(*from->send_cq).status == IBV_WC_SUCCESS);
  CHECK(End::await(*to->recv_cq).status == IBV_WC_SUCCESS);
  CHECK(received == sent);
}

struct Sides {
  Events client;
  Events server;
  Id listener = server.listen();
  std::uint16_t port = rdma_get_src_port(listener.get());

  void connect_and_disconnect() const {
    const Id active = connect(client, port);
    const Id passive = accept(server);
    for (const Events* events : {&client, &server}) events->await(RDMA_CM_EVENT_ESTABLISHED);
    check_that_it_carries(active, passive);
    REQUIRE(rdma_disconnect(active.get()) == 0);
    server.await(RDMA_CM_EVENT_DISCONNECTED);
    REQUIRE(rdma_disconnect(passive.get()) == 0);
    client.await(RDMA_CM_EVENT_DISCONNECTED);
  }
};

TEST_CASE("a connection carries its private data, depths and addresses both ways", "[cm]") {
  const Events client;
  const Events server;
  const Id listener = server.listen(GENERATE(own_address(), static_cast<const char*>("0.0.0.0")));
  const Id active = client.route_to(rdma_get_src_port(listener.get()));
  add_qp(active);
  const Bytes question = pattern(56);
  const Bytes answer = pattern(196);
  rdma_conn_param wanted = saying(answer);
  CHECK(errno_of(rdma_connect(active.get(), &wanted)) == EINVAL);
  wanted = saying(question);
  wanted.initiator_depth = 3;
  REQUIRE(rdma_connect(active.get(), &wanted) == 0);

  const Event request = server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id passive{request.id};
  CHECK((request.listen_id == listener.get() && request.data == question));
  CHECK((request.param.conn.responder_resources == 3 && request.param.conn.initiator_depth == 0));
  CHECK(std::memcmp(rdma_get_peer_addr(passive.get()), rdma_get_local_addr(active.get()),
                    sizeof(sockaddr_in)) == 0);
  CHECK(std::memcmp(rdma_get_local_addr(passive.get()), rdma_get_peer_addr(active.get()),
                    sizeof(sockaddr_in)) == 0);
  add_qp(passive);
  wanted = saying(answer);
  wanted.responder_resources = 2;
  REQUIRE(rdma_accept(passive.get(), &wanted) == 0);
  CHECK(client.await(RDMA_CM_EVENT_ESTABLISHED).data == answer);
  server.await(RDMA_CM_EVENT_ESTABLISHED);

  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  REQUIRE(ibv_query_qp(active->qp, &attributes, IBV_QP_MAX_QP_RD_ATOMIC, &created) == 0);
  CHECK(attributes.max_rd_atomic == 2);
  check_that_it_carries(active, passive);
  check_that_it_carries(passive, active);
}

TEST_CASE("a request that is not accepted is rejected, with the reason", "[cm]") {
  Sides sides;
  const Bytes excuse = pattern(148);
  SECTION("by the application") {
    const Id active = connect(sides.client, sides.port);
    const Id passive{sides.server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id};
    REQUIRE(rdma_reject(passive.get(), excuse.data(), 148) == 0);
    const Event rejected = sides.client.await(RDMA_CM_EVENT_REJECTED);
    CHECK((rejected.status == 28 && rejected.data == excuse));
  }
  SECTION("unread when its listener goes") {
    const Id active = connect(sides.client, sides.port);
    REQUIRE(eventually([&] { return is_readable(sides.server.get()->fd); }));
    sides.listener.reset();
    CHECK(sides.client.await(RDMA_CM_EVENT_REJECTED).status == 28);
    CHECK_FALSE(is_readable(sides.server.get()->fd));
  }
  SECTION("no listener") {
    sides.listener.reset();
    const Id active = connect(sides.client, sides.port);
    CHECK(sides.client.await(RDMA_CM_EVENT_REJECTED).status == 8);
  }
}

TEST_CASE("ports and addresses follow the rules of sockets", "[cm]") {
  Sides sides;
  const auto bind = [&](const char* address, rdma_port_space space = RDMA_PS_TCP) {
    return errno_of(
        rdma_bind_addr(sides.client.create(space).get(), SocketAddress{address, sides.port}.get()));
  };
  CHECK(bind(own_address()) == EADDRINUSE);
  CHECK(bind("0.0.0.0") != 0);
  CHECK(bind(own_address(), RDMA_PS_UDP) == 0);
  CHECK(bind("203.0.113.1") == EADDRNOTAVAIL);
  sides.listener.reset();
  CHECK(bind("0.0.0.0") == 0);

  const std::array sharers{sides.client.create(), sides.client.create()};
  for (const Id& id : sharers) {
    int yes = 1;
    REQUIRE(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &yes, sizeof yes) ==
            0);
    CHECK(rdma_bind_addr(id.get(), SocketAddress{own_address(), sides.port}.get()) == 0);
  }
  CHECK(errno_of(rdma_listen(sharers[0].get(), 0)) == EADDRINUSE);
}

TEST_CASE("an address with no route is an error event", "[cm][unpinned]") {
  const Events events;
  const Id id = events.create();
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, SocketAddress{"127.0.0.200", 1}.get(), 2000) == 0);
  CHECK(events.await(RDMA_CM_EVENT_ADDR_ERROR).status == -EHOSTUNREACH);
}

TEST_CASE("a channel blocks, or does not, as its descriptor says", "[cm]") {
  const Events events;
  const Id id = events.create();
  rdma_cm_event* event = nullptr;
  int result = -1;
  {
    const std::jthread waiter{[&] { result = rdma_get_cm_event(events.get(), &event); }};
    CHECK(rdma_resolve_addr(id.get(), nullptr, SocketAddress{own_address()}.get(), 2000) == 0);
  }
  REQUIRE(result == 0);
  rdma_ack_cm_event(event);
  CHECK_FALSE(is_readable(events.get()->fd));
  REQUIRE(::fcntl(events.get()->fd, F_SETFL, O_NONBLOCK) == 0);
  CHECK(errno_of(rdma_get_cm_event(events.get(), &event)) == EAGAIN);
}

TEST_CASE("a wait for an event outlasts the closing of its descriptor", "[cm]") {
  const Events events;
  const Id id = events.create();
  rdma_event_channel copy{::dup(events.get()->fd)};
  rdma_cm_event* event = nullptr;
  int result = -1;
  {
    std::atomic<pid_t> thread = 0;
    const std::jthread waiter{[&] {
      thread = ::gettid();
      result = rdma_get_cm_event(&copy, &event);
    }};
    // It waits in write on Linux, and in recvfrom here.
    for (long call = -1; call != SYS_write && call != SYS_recvfrom; std::this_thread::yield()) {
      std::ifstream state{"/proc/self/task/" + std::to_string(thread) + "/syscall"};
      if (!(state >> call)) call = -1;
    }
    ::close(copy.fd);
    CHECK(rdma_resolve_addr(id.get(), nullptr, SocketAddress{own_address()}.get(), 2000) == 0);
  }
  REQUIRE(result == 0);
  rdma_ack_cm_event(event);
}

TEST_CASE("a thread that waits for an event can be cancelled", "[cm]") {
  const Sides sides;
  const auto wait_for_ever = [](void* channel) -> void* {
    rdma_cm_event* event = nullptr;
    rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event);
    return nullptr;
  };
  pthread_t waiter{};
  void* result = nullptr;
  REQUIRE(::pthread_create(&waiter, nullptr, wait_for_ever, sides.server.get()) == 0);
  CHECK((::pthread_cancel(waiter) == 0 && ::pthread_join(waiter, &result) == 0 &&
         result == PTHREAD_CANCELED));
  sides.connect_and_disconnect();
}

TEST_CASE("a migrating listener takes its unread requests along", "[cm]") {
  const Events other;
  const Sides sides;
  const Id active = connect(sides.client, sides.port);
  REQUIRE(eventually([&] { return is_readable(sides.server.get()->fd); }));
  REQUIRE(rdma_migrate_id(sides.listener.get(), other.get()) == 0);
  CHECK_FALSE(is_readable(sides.server.get()->fd));
  const Id passive = accept(other);
  sides.client.await(RDMA_CM_EVENT_ESTABLISHED);
  other.await(RDMA_CM_EVENT_ESTABLISHED);
  check_that_it_carries(active, passive);
}

TEST_CASE("a datagram service is found by its port, or is unreachable", "[cm]") {
  const Events client;
  const Events server;
  Id listener = server.listen(own_address(), RDMA_PS_UDP);
  const std::uint16_t port = rdma_get_src_port(listener.get());
  const auto ask = [&] {
    Id id = client.route_to(port, RDMA_PS_UDP);
    const Bytes question = pattern(180);
    rdma_conn_param wanted = saying(question);
    REQUIRE(rdma_connect(id.get(), &wanted) == 0);
    return id;
  };
  const Id active = ask();
  const Event request = server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id passive{request.id};
  CHECK(request.data == pattern(180));
  add_qp(passive);
  REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
  const Event found = client.await(RDMA_CM_EVENT_ESTABLISHED);
  CHECK((found.param.ud.qp_num == passive->qp->qp_num && found.param.ud.qkey == RDMA_UDP_QKEY));

  listener.reset();
  const Id late = ask();
  client.await(RDMA_CM_EVENT_UNREACHABLE);
}

TEST_CASE("the peer of a killed client is told, and the client can come straight back", "[cm]") {
  constexpr std::uint16_t port = 0x1234;
  constexpr int lives = 3;
  std::array<std::array<int, 2>, lives> starts{};
  std::array<pid_t, lives> clients{};
  for (std::size_t life = 0; life < lives; ++life) {
    REQUIRE(::pipe(starts.at(life).data()) == 0);
    clients.at(life) = fork_dependant();
    if (clients.at(life) != 0) continue;
    char byte = 0;
    if (::read(starts.at(life)[0], &byte, 1) != 1) ::_exit(1);
    const Events events;
    const Id active = connect(events, port);
    events.await(RDMA_CM_EVENT_ESTABLISHED);
    ::pause();
  }
  const Events server;
  const Id listener = server.create();
  REQUIRE(rdma_bind_addr(listener.get(), SocketAddress{own_address(), port}.get()) == 0);
  REQUIRE(rdma_listen(listener.get(), 0) == 0);
  for (std::size_t life = 0; life < lives; ++life) {
    REQUIRE(::write(starts.at(life)[1], "x", 1) == 1);
    const Id passive = accept(server);
    server.await(RDMA_CM_EVENT_ESTABLISHED);
    ::kill(clients.at(life), SIGKILL);
    ::waitpid(clients.at(life), nullptr, 0);
    CHECK(server.await(RDMA_CM_EVENT_DISCONNECTED).id == passive.get());
  }
}

bool succeeds_in_a_child(const std::function<void()>& action,
                         const std::function<void()>& meanwhile) {
  const pid_t child = fork_dependant();
  if (child == 0) {
    try {
      action();
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  meanwhile();
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

void send_word(const Id& id, std::uint64_t word) {
  const Region region{made(rdma_reg_msgs(id.get(), &word, sizeof word))};
  ibv_wc completion{};
  REQUIRE(rdma_post_send(id.get(), nullptr, &word, sizeof word, region.get(), 0) == 0);
  REQUIRE(rdma_get_send_comp(id.get(), &completion) == 1);
  REQUIRE(completion.status == IBV_WC_SUCCESS);
}

TEST_CASE("a forked child connects after its parent has used librdmacm", "[cm][unpinned]") {
  const Sides sides;  // Its listener keeps librdmacm's protection domain, which the child is given.
  const auto send_own_word = [&](std::uint64_t word) {
    const Events events;
    const Id active = connect(events, sides.port);
    events.await(RDMA_CM_EVENT_ESTABLISHED);
    send_word(active, word);
  };
  const auto expect = [&](std::uint64_t word) {
    const Id passive{sides.server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id};
    add_qp(passive);
    std::uint64_t received = 0;
    const Region region{made(rdma_reg_msgs(passive.get(), &received, sizeof received))};
    REQUIRE(rdma_post_recv(passive.get(), nullptr, &received, sizeof received, region.get()) == 0);
    REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
    sides.server.await(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(End::await(*passive->recv_cq).status == IBV_WC_SUCCESS);
    CHECK(received == word);
    sides.server.await(RDMA_CM_EVENT_DISCONNECTED);
  };
  const auto child = [&] {
    send_own_word(1);
    REQUIRE(succeeds_in_a_child([&] { send_own_word(2); }, [] {}));
  };
  CHECK(succeeds_in_a_child(child, [&] {
    expect(1);
    expect(2);
  }));
  sides.connect_and_disconnect();
}

TEST_CASE("5000 connections leave no memory or descriptor behind", "[cm][large][cycles]") {
  const Sides sides;
  const auto resources_after = [&](int cycles) {
    for (int cycle = 0; cycle < cycles; ++cycle) sides.connect_and_disconnect();
    const std::filesystem::directory_iterator descriptors{"/proc/self/fd"};
    return std::pair{std::distance(descriptors, {}), static_cast<long>(::mallinfo2().uordblks)};
  };
  const auto [descriptors, heap] = resources_after(100);
  const auto [later_descriptors, later_heap] = resources_after(5000);
  CHECK(later_descriptors == descriptors);
  CHECK(later_heap - heap < 5000);  // under a byte for each
}

}  // namespace
}  // namespace verbs_test
