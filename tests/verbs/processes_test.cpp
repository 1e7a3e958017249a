#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// Another process with an end of its own, connected to ours. It does `then`, and waits to be
/// killed.
class Peer {
 public:
  Peer(const End& ours, const std::function<void(const End&, const Address&)>& then) {
    std::array<int, 2> link{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link.data()) == 0);
    const Address our_address = ours.address();
    process_ = fork_dependant();
    if (process_ == 0) {
      try {
        const End theirs{End::Role::second, ours.options};
        theirs.connect(our_address);
        const Address their_address = theirs.address();
        ::send(link[1], &their_address, sizeof their_address, 0);
        then(theirs, our_address);
        ::pause();
      } catch (...) {
        ::_exit(1);
      }
      ::_exit(0);
    }
    ::close(link[1]);
    REQUIRE(::recv(link[0], &address, sizeof address, 0) == sizeof address);
    ::close(link[0]);
    ours.connect(address);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { kill(); }

  void signal(int number) const { ::kill(process_, number); }
  void kill() {
    if (process_ <= 0) return;
    signal(SIGKILL);
    ::waitpid(std::exchange(process_, 0), nullptr, 0);
  }

  Address address{};

 private:
  pid_t process_;
};

Request to(const Peer& peer, const End& from, ibv_wr_opcode opcode) {
  return {opcode, {from.range(0, from.bytes.size())}, peer.address.buffer, peer.address.rkey};
}

/// Writes to the peer until that fails, and returns how.
ibv_wc_status write_until_failure(const Peer& peer, const End& end) {
  ibv_wc_status status = IBV_WC_SUCCESS;
  eventually(
      [&] { return (status = end.perform(to(peer, end, IBV_WR_RDMA_WRITE))) != IBV_WC_SUCCESS; });
  return status;
}

TEST_CASE("a process that is stopped is still written to and read from", "[processes]") {
  End end{End::Role::first, {}};
  const Peer peer{end, [](const End& /*theirs*/, const Address& /*ours*/) {}};
  peer.signal(SIGSTOP);
  std::ranges::copy(pattern(end.bytes.size()), end.bytes.begin());
  CHECK(end.perform(to(peer, end, IBV_WR_RDMA_WRITE)) == IBV_WC_SUCCESS);
  std::ranges::fill(end.bytes, 0);
  CHECK(end.perform(to(peer, end, IBV_WR_RDMA_READ)) == IBV_WC_SUCCESS);
  CHECK(end.bytes == pattern(end.bytes.size()));
}

TEST_CASE("a process killed in mid-transfer fails its own peer and no other", "[processes]") {
  const Pair bystanders;
  const End end{End::Role::first, {.size = 1 << 20}};
  Peer peer{
      end, [](const End& theirs, const Address& ours) {
        const Request write{IBV_WR_RDMA_WRITE, {theirs.range(0, 1 << 20)}, ours.buffer, ours.rkey};
        while (theirs.perform(write) == IBV_WC_SUCCESS) {
        }
      }};
  REQUIRE(end.perform(to(peer, end, IBV_WR_RDMA_WRITE)) == IBV_WC_SUCCESS);
  for (std::size_t index = 0; index < 64; ++index) {
    bystanders.a.post(bystanders.request(IBV_WR_RDMA_WRITE, 1024, 1024 * index));
    if (index == 32) peer.kill();
  }
  CHECK(write_until_failure(peer, end) == IBV_WC_RETRY_EXC_ERR);
  for (int index = 0; index < 64; ++index) CHECK(bystanders.a.sent().status == IBV_WC_SUCCESS);
  CHECK(bystanders.a.bytes == bystanders.b.bytes);
}

TEST_CASE("whatever a forked child does with its parent's objects, the parent goes on",
          "[processes][unpinned]") {
  Pair pair{{.batch_operations = IBV_QP_EX_WITH_SEND}};
  pair.b.receive({pair.b.range(0, 8)}, 1);
  pair.a.post(pair.request(IBV_WR_SEND, 8));
  REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);

  const pid_t child = fork_dependant();
  if (child == 0) {
    ibv_wc completion{};
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(pair.a.qp.get());
    ibv_wr_start(batch);
    ibv_wr_send(batch);
    const bool all_refused = ibv_wr_complete(batch) == EPERM && pair.a.try_post({}) == EPERM &&
                             pair.b.try_receive({}) == EPERM &&
                             ibv_poll_cq(pair.b.receive_cq.get(), 1, &completion) < 0 &&
                             ibv_resize_cq(pair.b.receive_cq.get(), 4) == EPERM &&
                             pair.a.move_to(IBV_QPS_ERR) == EPERM &&
                             ibv_destroy_qp(pair.a.qp.get()) == EPERM &&
                             ibv_close_device(pair.b.context.get()) == 0;
    ::execlp(all_refused ? "true" : "false", "child", nullptr);
    ::_exit(2);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(pair.b.received().wr_id == 1);
  CHECK(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, pair.a.bytes.size())) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
}

TEST_CASE("a process that runs another program loses its queue pairs", "[processes][unpinned]") {
  const End end{End::Role::first, {}};
  // Pinned pages are not the next program's, so such a device goes by its descriptors alone.
  const bool is_hidden = !lacks_paging_on_demand();
  const Peer peer{end, [=](const End& /*theirs*/, const Address& /*ours*/) {
                    // A child keeps the descriptors open, which hides the exec from the device.
                    if (is_hidden && fork_dependant() == 0) return;
                    ::execlp("sleep", "sleep", "100", nullptr);
                  }};
  CHECK(write_until_failure(peer, end) == IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace verbs_test
