// What a device that pins its regions could get wrong. Most of it holds for any device.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

constexpr std::size_t stretch = 64 << 10;  // It is a multiple of any size of page.

/// Returns what a peer reads in the whole of a region of the second end's.
Bytes read_through(const Pair& pair, const ibv_mr& region) {
  REQUIRE(pair.a.perform({IBV_WR_RDMA_READ,
                          {pair.a.range(0, region.length)},
                          range_of(region, 0, 0).addr,
                          region.rkey}) == IBV_WC_SUCCESS);
  return {pair.a.bytes.begin(), pair.a.bytes.begin() + static_cast<std::ptrdiff_t>(region.length)};
}

ibv_wc_status write_through(const Pair& pair, const ibv_mr& region) {
  return pair.a.perform({IBV_WR_RDMA_WRITE,
                         {pair.a.range(0, region.length)},
                         range_of(region, 0, 0).addr,
                         region.rkey});
}

TEST_CASE("a read-only region shows what is stored after it was registered", "[pinning]") {
  const Pair pair;
  const Pages pages{stretch};
  const std::unique_ptr<FILE, Destroyer<std::fclose>> file{std::tmpfile()};
  const int descriptor = ::fileno(file.get());
  const Bytes original = pattern(stretch, 7);
  REQUIRE(::write(descriptor, original.data(), stretch) == stretch);
  const int kind = GENERATE(MAP_PRIVATE | MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED);
  const int rights = GENERATE(PROT_READ | PROT_WRITE, PROT_READ);
  CAPTURE(kind, rights);
  const bool is_anonymous = (kind & MAP_ANONYMOUS) != 0;
  REQUIRE(::mmap(pages.bytes.data(), stretch, rights, kind | MAP_FIXED,
                 is_anonymous ? -1 : descriptor, 0) != MAP_FAILED);
  const Region region = pair.b.register_memory(pages.bytes, IBV_ACCESS_REMOTE_READ);
  CHECK(read_through(pair, *region) == (is_anonymous ? Bytes(stretch) : original));

  REQUIRE(::mprotect(pages.bytes.data(), stretch, PROT_READ | PROT_WRITE) == 0);
  std::ranges::copy(pattern(stretch, 8), pages.bytes.begin());
  CHECK(read_through(pair, *region) == pattern(stretch, 8));
  Bytes in_file(stretch);
  REQUIRE(::pread(descriptor, in_file.data(), stretch, 0) == stretch);
  CHECK(in_file == (kind == MAP_SHARED ? pattern(stretch, 8) : original));
}

TEST_CASE("a read-only region stays with the parent of a fork", "[pinning]") {
  const Pair pair;
  const Pages pages{stretch};
  std::ranges::fill(pages.bytes, 1);
  const bool forks_first = GENERATE(true, false);
  Region region;
  if (!forks_first) region = pair.b.register_memory(pages.bytes, IBV_ACCESS_REMOTE_READ);
  const pid_t child = fork_dependant();
  if (child == 0) ::_exit(::pause());
  if (forks_first) region = pair.b.register_memory(pages.bytes, IBV_ACCESS_REMOTE_READ);
  std::ranges::fill(pages.bytes, 2);
  CHECK(read_through(pair, *region) == Bytes(stretch, 2));
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("regions that overlap have their own rights and lifetimes", "[pinning]") {
  Pair pair;
  const Pages pages{stretch};
  Region whole = pair.b.register_memory(pages.bytes);
  const Region odd = pair.b.register_memory(pages.bytes.subspan(4095, 4098));
  const Region readable =
      pair.b.register_memory(pages.bytes.subspan(4095, 2), IBV_ACCESS_REMOTE_READ);
  whole.reset();
  REQUIRE(write_through(pair, *odd) == IBV_WC_SUCCESS);
  CHECK(std::ranges::equal(pages.bytes.subspan(4095, 4098), pattern(4098)));
  CHECK((is_blank(pages.bytes.first(4095)) && is_blank(pages.bytes.subspan(4095 + 4098))));
  CHECK(read_through(pair, *readable) == pattern(2));
  pair.a.bytes[0] = 0;
  CHECK(write_through(pair, *readable) == IBV_WC_REM_ACCESS_ERR);
  CHECK(pages.bytes[4095] != 0);
}

TEST_CASE("a region gains and loses the right to write", "[pinning][unpinned]") {
  Pair pair;
  const Pages pages{stretch};
  const Region region = pair.b.register_memory(pages.bytes, IBV_ACCESS_REMOTE_READ);
  const auto allow = [&](int access) {
    return ibv_rereg_mr(region.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, access);
  };
  REQUIRE(allow(any_access) == 0);
  CHECK(write_through(pair, *region) == IBV_WC_SUCCESS);
  REQUIRE(allow(IBV_ACCESS_REMOTE_READ) == 0);
  CHECK(read_through(pair, *region) == pattern(stretch));
  std::ranges::fill(pair.a.bytes, 0);
  CHECK(write_through(pair, *region) == IBV_WC_REM_ACCESS_ERR);
  CHECK(std::ranges::equal(pages.bytes, pattern(stretch)));
}

TEST_CASE("a key never reaches the pages that take the place of its own", "[pinning]") {
  const Pair pair;
  const Pages pages{stretch};
  const Region region = pair.b.register_memory(pages.bytes);
  REQUIRE(::mmap(pages.bytes.data(), stretch, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
  // A device that pins still has the old ones.
  CHECK(write_through(pair, *region) ==
        (lacks_paging_on_demand() ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
  CHECK(is_blank(pages.bytes));
}

/// Lowers the memlock limit for as long as it lives.
class LockLimit {
 public:
  explicit LockLimit(rlim_t bytes) {
    REQUIRE(::getrlimit(RLIMIT_MEMLOCK, &before_) == 0);
    const rlimit lower{std::min(bytes, before_.rlim_max), before_.rlim_max};
    REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &lower) == 0);
  }
  LockLimit(const LockLimit&) = delete;
  LockLimit& operator=(const LockLimit&) = delete;
  ~LockLimit() { ::setrlimit(RLIMIT_MEMLOCK, &before_); }

 private:
  rlimit before_{};
};

TEST_CASE("only what is alive counts against the memlock limit", "[pinning][unpinned]") {
  const bool is_limited = lacks_paging_on_demand() && ::geteuid() != 0;
  const LockLimit limit{2 << 20};
  const End end{End::Role::first, {}};
  const Pages pages{4 << 20};
  const auto error_of = [&](std::size_t size, int access) {
    return refusal(Region{ibv_reg_mr(end.domain.get(), pages.bytes.data(), size, access)});
  };
  const auto error_of_queue = [&](int entries) {
    return refusal(Cq{ibv_create_cq(end.context.get(), entries, nullptr, nullptr, 0)});
  };
  const int past_the_limit = is_limited ? ENOMEM : 0;
  for (const int access : {0, int{IBV_ACCESS_LOCAL_WRITE}}) {
    CHECK(error_of(4 << 20, access) == past_the_limit);
    CHECK(error_of(2 << 20, access) == past_the_limit);  // The end has pinned some.
    for (int round = 0; round < 3; ++round) CHECK(error_of(1 << 20, access) == 0);
  }
  CHECK(error_of_queue(1 << 16) == past_the_limit);
  for (const int entries : {1 << 13, 1 << 12, 1 << 11, 1 << 13})
    CHECK(error_of_queue(entries) == 0);
  CHECK(error_of(3 << 19, IBV_ACCESS_LOCAL_WRITE) == 0);
}

}  // namespace
}  // namespace verbs_test
