#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

std::size_t page_size() { return static_cast<std::size_t>(::getpagesize()); }

ibv_wc_status write_into(const Pair& pair, const ibv_mr& target) {
  return pair.a.perform({IBV_WR_RDMA_WRITE,
                         {pair.a.range(0, target.length)},
                         range_of(target, 0, 0).addr,
                         target.rkey});
}

/// Registers all but the ends of the memory, fills that by a WRITE, and reads it back.
void check_round_trip(std::span<std::uint8_t> memory) {
  const Pair pair;
  std::ranges::fill(memory, 0xaa);
  const auto inner = memory.subspan(3, memory.size() - 8);
  const Region region = pair.b.register_memory(inner);
  CHECK(std::ranges::count(memory, 0xaa) == std::ssize(memory));

  REQUIRE(write_into(pair, *region) == IBV_WC_SUCCESS);
  CHECK(std::equal(inner.begin(), inner.end(), pair.a.bytes.begin()));
  CHECK(std::ranges::count(memory.first(3), 0xaa) + std::ranges::count(memory.last(5), 0xaa) == 8);

  inner.front() = inner.back() = 0;
  REQUIRE(pair.a.perform({IBV_WR_RDMA_READ,
                          {pair.a.range(0, inner.size())},
                          range_of(*region, 0, 0).addr,
                          region->rkey}) == IBV_WC_SUCCESS);
  CHECK(std::equal(inner.begin(), inner.end(), pair.a.bytes.begin()));
}

TEST_CASE("stack, heap and static memory work, and their neighbours are untouched", "[memory]") {
  std::array<std::uint8_t, 9000> on_stack{};
  static std::array<std::uint8_t, 9000> in_data{};
  Bytes on_heap(9000);
  check_round_trip(on_stack);
  check_round_trip(in_data);
  check_round_trip(on_heap);
}

TEST_CASE("memory mapped from /dev/zero works, as CUDA's page-locked memory is", "[memory]") {
  const Pages pages{3 * page_size()};
  const std::unique_ptr<FILE, Destroyer<std::fclose>> zero{std::fopen("/dev/zero", "r+")};
  REQUIRE(::mmap(pages.bytes.data(), pages.bytes.size(), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, ::fileno(zero.get()), 0) != MAP_FAILED);
  check_round_trip(pages.bytes);
}

TEST_CASE("a WRITE to a shared file mapping reaches the file, and to a private one does not",
          "[memory]") {
  const int sharing = GENERATE(MAP_SHARED, MAP_PRIVATE);
  const Pages pages{3 * page_size()};
  const std::unique_ptr<FILE, Destroyer<std::fclose>> file{std::tmpfile()};
  const int descriptor = ::fileno(file.get());
  REQUIRE(::ftruncate(descriptor, std::ssize(pages.bytes)) == 0);
  REQUIRE(::mmap(pages.bytes.data(), pages.bytes.size(), PROT_READ | PROT_WRITE,
                 sharing | MAP_FIXED, descriptor, 0) != MAP_FAILED);
  check_round_trip(pages.bytes);
  Bytes stored(pages.bytes.size());
  REQUIRE(::pread(descriptor, stored.data(), stored.size(), 0) == std::ssize(stored));
  CHECK((sharing == MAP_SHARED ? std::ranges::equal(stored, pages.bytes) : is_blank(stored)));
}

TEST_CASE("a forked child keeps its own copy of registered memory", "[memory]") {
  const Pair pair;
  std::array<int, 2> written{};
  REQUIRE(::pipe(written.data()) == 0);
  const pid_t child = ::fork();
  if (child == 0) {
    char byte = 0;
    ::close(written[1]);
    ::_exit(::read(written[0], &byte, 1) == 0 && is_blank(pair.b.bytes) ? 0 : 1);
  }
  CHECK(write_into(pair, *pair.b.region) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
  for (const int end : written) ::close(end);
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a region may be given other addresses", "[memory]") {
  Pair pair;
  const std::uint64_t iova =
      GENERATE(0ULL, 0xffff00000000ULL) + pair.b.range(0, 0).addr % page_size();
  const Region renamed{
      ibv_reg_mr_iova(pair.b.domain.get(), pair.b.bytes.data(), 1000, iova, any_access)};
  REQUIRE(renamed);
  pair.b.receive({{iova + 500, 10, renamed->lkey}});
  CHECK(pair.a.perform({IBV_WR_RDMA_WRITE, {pair.a.range(100, 10)}, iova + 100, renamed->rkey}) ==
        IBV_WC_SUCCESS);
  CHECK(pair.a.perform({IBV_WR_SEND, {pair.a.range(500, 10)}}) == IBV_WC_SUCCESS);
  CHECK((pair.b.bytes[109] == pair.a.bytes[109] && pair.b.bytes[509] == pair.a.bytes[509]));
  CHECK(write_into(pair, *renamed) == IBV_WC_REM_ACCESS_ERR);  // by its real address
}

TEST_CASE("memory that the process could not use itself cannot be registered", "[memory]") {
  const End end{End::Role::first, {}};
  const Pages pages{3 * page_size()};
  const auto error_of = [&](unsigned access) {
    return Region{ibv_reg_mr(end.domain.get(), pages.bytes.data(), pages.bytes.size(), access)}
               ? 0
               : errno;
  };
  CHECK(error_of(IBV_ACCESS_REMOTE_WRITE) == EINVAL);  // it needs local write too
  REQUIRE(::mprotect(&pages.bytes[page_size()], page_size(), PROT_READ) == 0);
  CHECK(error_of(IBV_ACCESS_REMOTE_READ) == 0);
  CHECK(error_of(any_access) == EFAULT);
  REQUIRE(::munmap(&pages.bytes[page_size()], page_size()) == 0);
  CHECK(error_of(IBV_ACCESS_REMOTE_READ) == EFAULT);
}

TEST_CASE("after deregistration returns, a WRITE under way stores no more", "[memory]") {
  const Pair pair{{.size = 32 << 20}};
  const Pages target{pair.a.bytes.size()};
  Region region = pair.b.register_memory(target.bytes);
  pair.a.post({IBV_WR_RDMA_WRITE,
               {pair.a.range(0, target.bytes.size())},
               range_of(*region, 0, 0).addr,
               region->rkey});
  REQUIRE(eventually([&] { return std::atomic_ref{target.bytes[0]}.load() != 0; }));
  region.reset();
  const auto stored = std::ranges::find(target.bytes, 0) - target.bytes.begin();
  CHECK(pair.a.sent().status ==
        (stored == std::ssize(target.bytes) ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
  CHECK(is_blank(target.bytes.subspan(static_cast<std::size_t>(stored))));
}

// An adapter that pins pages behaves otherwise in these two.

TEST_CASE("registering touches no page and locks none", "[memory][unpinned]") {
  if (lacks_paging_on_demand()) return;
  const End end{End::Role::first, {}};
  const Pages pages{std::size_t{1} << 30};
  const Region region = end.register_memory(pages.bytes);
  Bytes resident(pages.bytes.size() / page_size());
  REQUIRE(::mincore(pages.bytes.data(), pages.bytes.size(), resident.data()) == 0);
  CHECK(is_blank(resident));
}

TEST_CASE("registered memory that has been unmapped fails the request", "[memory][unpinned]") {
  if (lacks_paging_on_demand()) return;
  const Pair pair;
  const Pages pages{3 * page_size()};
  const Region region = pair.b.register_memory(pages.bytes);
  REQUIRE(::munmap(&pages.bytes[page_size()], page_size()) == 0);
  CHECK(write_into(pair, *region) == IBV_WC_REM_ACCESS_ERR);
  CHECK(pages.bytes.back() == 0);
}

}  // namespace
}  // namespace verbs_test
