// Memory windows, re-registration, and paging on demand.
#include <sys/mman.h>

#include <algorithm>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

constexpr std::size_t start = 100;
constexpr std::size_t message_size = 5000;

/// `b` has a region that no peer can use, and a window to open onto it.
struct WindowPair : Pair {
  explicit WindowPair(ibv_mw_type type) : window(made(ibv_alloc_mw(b.domain.get(), type))) {}

  ibv_mw_bind_info part(unsigned access = IBV_ACCESS_REMOTE_WRITE) const {
    return {closed.get(), b.range(start, 0).addr, message_size, access};
  }

  ibv_wc_status bind(const ibv_mw_bind_info& info) const {
    if (window->type == IBV_MW_TYPE_1) {
      ibv_mw_bind binding{0, IBV_SEND_SIGNALED, info};
      REQUIRE(ibv_bind_mw(b.qp.get(), window.get(), &binding) == 0);
    } else {
      ibv_send_wr work{};
      work.opcode = IBV_WR_BIND_MW;
      work.send_flags = IBV_SEND_SIGNALED;
      work.bind_mw = {window.get(), ibv_inc_rkey(window->rkey), info};
      ibv_send_wr* refused = nullptr;
      REQUIRE(ibv_post_send(b.qp.get(), &work, &refused) == 0);
      window->rkey = work.bind_mw.rkey;
    }
    const ibv_wc done = b.sent();
    CHECK((done.status != IBV_WC_SUCCESS || done.opcode == IBV_WC_BIND_MW));
    return done.status;
  }

  Request through_window(ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) const {
    Request work = request(opcode, message_size, start);
    work.rkey = window->rkey;
    return work;
  }

  Region closed = b.register_memory(b.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  Window window;
};

TEST_CASE("a window grants its range and its rights, under its latest key", "[windows]") {
  WindowPair pair{GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  const std::uint32_t first_key = pair.window->rkey;
  REQUIRE(pair.bind(pair.part()) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.through_window()) == IBV_WC_SUCCESS);
  CHECK(std::ranges::equal(std::span{pair.a.bytes}.subspan(start, message_size),
                           std::span{pair.b.bytes}.subspan(start, message_size)));
  CHECK(ibv_dereg_mr(pair.closed.get()) == EBUSY);

  std::ranges::fill(pair.b.bytes, 0);
  Request bad = pair.through_window();
  SECTION("before it") { --bad.remote; }
  SECTION("beyond it") { ++bad.remote; }
  SECTION("another right") { bad.opcode = IBV_WR_RDMA_READ; }
  SECTION("an earlier key") { bad.rkey = first_key; }
  SECTION("deallocated") { pair.window.reset(); }
  CHECK(pair.a.perform(bad) == IBV_WC_REM_ACCESS_ERR);
  CHECK(is_blank(pair.b.bytes));
}

TEST_CASE("a window cannot grant what its region does not allow", "[windows]") {
  WindowPair pair{GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  ibv_mw_bind_info info = pair.part();
  SECTION("no binding") { pair.closed = pair.b.register_memory(pair.b.bytes); }
  SECTION("no writing") { pair.closed = pair.b.register_memory(pair.b.bytes, IBV_ACCESS_MW_BIND); }
  SECTION("too long") { info.length = pair.b.bytes.size(); }
  info.mr = pair.closed.get();
  CHECK(pair.bind(info) == IBV_WC_MW_BIND_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);
}

TEST_CASE("a window's key is no local key", "[windows]") {
  const WindowPair pair{IBV_MW_TYPE_1};
  REQUIRE(pair.bind(pair.part(remote_access)) == IBV_WC_SUCCESS);
  const ibv_sge range{pair.part().addr, 8, pair.window->rkey};
  CHECK(pair.b.perform({.ranges = {range}}) == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("a window of type 1 is bound again at will, and unbound by a length of 0", "[windows]") {
  WindowPair pair{IBV_MW_TYPE_1};
  for (int count = 0; count < 300; ++count) REQUIRE(pair.bind(pair.part()) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.through_window()) == IBV_WC_SUCCESS);
  REQUIRE(pair.bind({}) == IBV_WC_SUCCESS);
  CHECK(ibv_dereg_mr(pair.closed.release()) == 0);
  CHECK(pair.a.perform(pair.through_window()) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("a window of type 2 is invalidated from either end, and can then be bound anew",
          "[windows]") {
  const WindowPair pair{IBV_MW_TYPE_2};
  const bool is_remote = GENERATE(true, false);
  for (int round = 0; round < 2; ++round) {
    REQUIRE(pair.bind(pair.part()) == IBV_WC_SUCCESS);
    CHECK(pair.a.perform(pair.through_window()) == IBV_WC_SUCCESS);
    const std::uint32_t key = pair.window->rkey;
    if (is_remote) {
      pair.b.receive({pair.b.range(0, 9000)});
      pair.a.post(
          {.opcode = IBV_WR_SEND_WITH_INV, .ranges = {pair.a.range(0, 9000)}, .immediate = key});
      const ibv_wc received = pair.b.received();
      CHECK(received.invalidated_rkey == key);
      CHECK((received.wc_flags & ~IBV_WC_GRH) == IBV_WC_WITH_INV);
      CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
    } else {
      pair.b.post({.opcode = IBV_WR_LOCAL_INV, .immediate = key});
      const ibv_wc done = pair.b.sent();
      CHECK((done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_LOCAL_INV));
    }
  }
  CHECK(pair.a.perform(pair.through_window()) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("a window of type 2 belongs to one binding and one queue pair", "[windows]") {
  WindowPair pair{IBV_MW_TYPE_2};
  REQUIRE(pair.bind(pair.part(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED)) == IBV_WC_SUCCESS);
  Request write = pair.through_window();
  write.remote = 0;
  CHECK(pair.a.perform(write) == IBV_WC_SUCCESS);
  CHECK((pair.b.bytes[start - 1] == 0 && pair.b.bytes[start] == pair.a.bytes[start]));
  SECTION("bound twice") { CHECK(pair.bind(pair.part()) == IBV_WC_MW_BIND_ERR); }
  SECTION("another queue pair") {
    const auto binders = pair.reconnect();
    CHECK(pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_CASE("a peer cannot invalidate a region", "[windows]") {
  const Pair pair;
  pair.b.receive({pair.b.range(0, 8)});
  CHECK(pair.a.perform({.opcode = IBV_WR_SEND_WITH_INV,
                        .ranges = {pair.a.range(0, 8)},
                        .immediate = pair.b.region->rkey}) == IBV_WC_REM_ACCESS_ERR);
  CHECK(is_blank(pair.b.bytes));
}

TEST_CASE("a region is changed in place, or not at all", "[keys]") {
  Pair pair;
  ibv_mr* region = pair.b.region.get();
  CHECK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                     IBV_ACCESS_REMOTE_WRITE) != 0);
  Bytes elsewhere(message_size);
  REQUIRE(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, elsewhere.data(),
                       message_size, 0) == 0);
  const Request write = pair.request(IBV_WR_RDMA_WRITE, message_size);
  CHECK(pair.a.perform(write) == IBV_WC_SUCCESS);
  CHECK((elsewhere == pattern(message_size) && is_blank(pair.b.bytes)));

  const Domain other{made(ibv_alloc_pd(pair.b.context.get()))};
  SECTION("access") {
    REQUIRE(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) == 0);
  }
  SECTION("domain") {
    REQUIRE(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, other.get(), nullptr, 0, 0) == 0);
    CHECK(ibv_dealloc_pd(other.get()) == EBUSY);
  }
  CHECK(pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
  pair.b.region.reset();
}

TEST_CASE("an on-demand region follows what is mapped at the time", "[keys]") {
  if (lacks_paging_on_demand()) return;
  Pair pair;
  Pages pages{1 << 20};
  void* address = pages.bytes.data();
  REQUIRE(::mprotect(address, message_size, PROT_NONE) == 0);
  const bool is_implicit = GENERATE(true, false);
  const Region region{
      made(ibv_reg_mr(pair.b.domain.get(), is_implicit ? nullptr : address,
                      is_implicit ? SIZE_MAX : message_size, any_access | IBV_ACCESS_ON_DEMAND))};
  Request write = pair.request(IBV_WR_RDMA_WRITE, message_size);
  write.remote = reinterpret_cast<std::uintptr_t>(address);
  write.rkey = region->rkey;
  for (int round = 0; round < 2; ++round) {
    REQUIRE(::mmap(address, message_size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
    CHECK(pair.a.perform(write) == IBV_WC_SUCCESS);
    CHECK(std::ranges::equal(pages.bytes.first(message_size), pattern(message_size)));
  }
  REQUIRE(::munmap(address, message_size) == 0);
  CHECK(pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("advice brings in the pages of an on-demand region, and changes no byte", "[keys]") {
  if (lacks_paging_on_demand()) return;
  const End end{End::Role::first, {}};
  const Pages pages{1 << 20};
  const Region region =
      end.register_memory(pages.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
  const auto advise = [&](ibv_sge range) {
    return ibv_advise_mr(end.domain.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                         IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
  };
  const auto is_resident = [&] {
    unsigned char state = 0;
    return ::mincore(pages.bytes.data(), 1, &state) == 0 && state != 0;
  };
  CHECK_FALSE(is_resident());
  CHECK(advise(range_of(*region, 1, message_size)) == 0);
  CHECK(is_resident());
  CHECK(is_blank(pages.bytes));
  CHECK(advise(range_of(*region, 1, pages.bytes.size())) == EFAULT);
  CHECK(advise(end.range(0, 8)) == EINVAL);
}

}  // namespace
}  // namespace verbs_test
