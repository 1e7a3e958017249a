// An rdma_cm program whose engine goes and comes back. It says "connected", and at "removed" awaits
// a line on standard input before it starts over.
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <iostream>
#include <set>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

using CmId = std::unique_ptr<rdma_cm_id, Destroyer<rdma_destroy_ep>>;

/// An event loop's channel: one for the program's whole life, in an epoll set.
class Loop {
 public:
  explicit Loop(bool blocks) : blocks_(blocks) {
    epoll_event interest{EPOLLIN, {.u64 = 7}};
    REQUIRE(::epoll_ctl(set_, EPOLL_CTL_ADD, channel_->fd, &interest) == 0);
    if (!blocks) REQUIRE(::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0);
  }

  CmId create() const {
    rdma_cm_id* id = nullptr;
    REQUIRE(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) == 0);
    return CmId{id};
  }

  rdma_cm_id* await(rdma_cm_event_type type) const {
    if (!blocks_) REQUIRE(is_ready(60'000));
    rdma_cm_event* event = nullptr;
    REQUIRE(rdma_get_cm_event(channel_, &event) == 0);
    const rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    REQUIRE(copy.event == type);
    return copy.id;
  }

  void check_quiet() const {
    CHECK_FALSE(is_ready(0));
    CHECK_FALSE(is_readable(channel_->fd));
    rdma_cm_event* event = nullptr;
    if (!blocks_) CHECK((rdma_get_cm_event(channel_, &event) != 0 && errno == EAGAIN));
  }

 private:
  bool is_ready(int milliseconds) const {
    epoll_event ready{};
    return ::epoll_wait(set_, &ready, 1, milliseconds) == 1 && ready.data.u64 == 7;
  }

  bool blocks_;
  rdma_event_channel* channel_ = made(rdma_create_event_channel());
  int set_ = ::epoll_create1(0);
};

struct Connected {
  explicit Connected(const Loop& loop) : listener(loop.create()), active(loop.create()) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    REQUIRE(rdma_bind_addr(listener.get(), reinterpret_cast<sockaddr*>(&address)) == 0);
    REQUIRE(rdma_listen(listener.get(), 1) == 0);
    address.sin_port = rdma_get_src_port(listener.get());
    REQUIRE(rdma_resolve_addr(active.get(), nullptr, reinterpret_cast<sockaddr*>(&address), 2000) ==
            0);
    loop.await(RDMA_CM_EVENT_ADDR_RESOLVED);
    REQUIRE(rdma_resolve_route(active.get(), 2000) == 0);
    loop.await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    give_qp(active);
    REQUIRE(rdma_connect(active.get(), nullptr) == 0);
    passive.reset(loop.await(RDMA_CM_EVENT_CONNECT_REQUEST));
    give_qp(passive);
    REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
    for (int end = 0; end < 2; ++end) loop.await(RDMA_CM_EVENT_ESTABLISHED);
  }

  static void give_qp(const CmId& id) {
    ibv_qp_init_attr wanted{};
    wanted.cap = {2, 2, 1, 1, 16};
    wanted.qp_type = IBV_QPT_RC;
    REQUIRE(rdma_create_qp(id.get(), nullptr, &wanted) == 0);
  }

  void check_message() const {
    Bytes sent = pattern(16);
    Bytes received(sent.size());
    const Region region{made(rdma_reg_msgs(passive.get(), received.data(), received.size()))};
    REQUIRE(rdma_post_recv(passive.get(), nullptr, received.data(), received.size(),
                           region.get()) == 0);
    REQUIRE(rdma_post_send(active.get(), nullptr, sent.data(), sent.size(), nullptr,
                           IBV_SEND_INLINE) == 0);
    ibv_wc done{};
    REQUIRE(rdma_get_recv_comp(passive.get(), &done) == 1);
    CHECK(received == sent);
  }

  CmId listener;
  CmId active;
  CmId passive;
};

void outlive_engines(bool blocks) {
  const Loop loop{blocks};
  for (char byte = 0;;) {
    {
      const Connected ids{loop};
      ids.check_message();
      std::cout << "connected\n" << std::flush;
      std::set waiting{ids.listener.get(), ids.active.get(), ids.passive.get()};
      while (!waiting.empty())
        REQUIRE(waiting.erase(loop.await(RDMA_CM_EVENT_DEVICE_REMOVAL)) == 1);
      loop.check_quiet();
    }
    loop.check_quiet();
    std::cout << "removed\n" << std::flush;
    if (::read(STDIN_FILENO, &byte, 1) != 1) return;
  }
}

TEST_CASE("cm-polling", "[.removal]") { outlive_engines(false); }
TEST_CASE("cm-blocking", "[.removal]") { outlive_engines(true); }

}  // namespace
}  // namespace verbs_test
