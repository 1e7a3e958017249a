// A client whose memory does not answer, on a daemon of two cores that has no other client.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>
#include <utility>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// A page that stops whoever reads it, also in the kernel, until this is destroyed.
class StalledPage {
 public:
  StalledPage() {
    uffdio_api api{UFFD_API, 0, 0};
    uffdio_register range{{reinterpret_cast<std::uintptr_t>(page.bytes.data()), page.bytes.size()},
                          UFFDIO_REGISTER_MODE_MISSING,
                          0};
    REQUIRE(::ioctl(faults_, UFFDIO_API, &api) == 0);
    REQUIRE(::ioctl(faults_, UFFDIO_REGISTER, &range) == 0);
  }
  StalledPage(const StalledPage&) = delete;
  StalledPage& operator=(const StalledPage&) = delete;
  ~StalledPage() { release(); }

  bool has_a_waiter() const { return is_readable(faults_); }
  void release() { ::close(std::exchange(faults_, -1)); }

  Pages page{static_cast<std::size_t>(::getpagesize())};

 private:
  int faults_ = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK));
};

TEST_CASE("a client whose memory stalls holds up no other core", "[.stall]") {
  // Each is its own peer, and a new queue pair goes to the core that has fewer.
  End bystander{End::Role::first, {}};
  const End stalled{End::Role::first, {}};
  for (const End* end : {&std::as_const(bystander), &stalled}) end->connect(end->address());
  REQUIRE(bystander.qp->qp_num % 16 != stalled.qp->qp_num % 16);
  const Region bindable =
      bystander.register_memory(bystander.bytes, any_access | IBV_ACCESS_MW_BIND);
  const Window window{made(ibv_alloc_mw(bystander.domain.get(), IBV_MW_TYPE_1))};
  const auto to_itself = [&](ibv_wr_opcode opcode) {
    return bystander.perform({.opcode = opcode,
                              .ranges = {bystander.range(0, 8)},
                              .remote = reinterpret_cast<std::uintptr_t>(&bystander.bytes[1024]),
                              .rkey = bystander.region->rkey});
  };
  REQUIRE(to_itself(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);

  std::future<int> query;  // The page must go first, since this waits for the core.
  StalledPage trap;
  const Region region = stalled.register_memory(trap.page.bytes);
  // The core stalls in the middle of an atomic, with its lock held.
  const std::size_t elsewhere =
      (reinterpret_cast<std::uintptr_t>(&bystander.bytes[1024]) + 2048) % 4096;
  stalled.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                .ranges = {stalled.range(0, 8)},
                .remote = range_of(*region, elsewhere, 8).addr,
                .rkey = region->rkey});
  REQUIRE(eventually([&] { return trap.has_a_waiter(); }));
  query = std::async(std::launch::async, [&] {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr recipe{};
    return ibv_query_qp(stalled.qp.get(), &attributes, IBV_QP_STATE, &recipe);
  });

  for (int round = 0; round < 500; ++round) {
    REQUIRE(to_itself(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
    REQUIRE(to_itself(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS);
    ibv_mw_bind binding{0,
                        IBV_SEND_SIGNALED,
                        {bindable.get(), bystander.range(0, 0).addr, 8, IBV_ACCESS_REMOTE_WRITE}};
    REQUIRE(ibv_bind_mw(bystander.qp.get(), window.get(), &binding) == 0);
    REQUIRE(bystander.sent().status == IBV_WC_SUCCESS);
  }
  CHECK(trap.has_a_waiter());

  trap.release();
  CHECK(query.get() == 0);
  CHECK(stalled.sent().status == IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbs_test
