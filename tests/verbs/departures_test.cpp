// Registered pages leave, and something else comes to their addresses. An adapter would go on
// reaching the old pages, so all of these are Spindrift's own.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

using Memory = std::span<std::uint8_t>;

constexpr std::size_t part = 64 << 10;  // a multiple of any size of page
constexpr std::size_t probe = 16;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

/// libc's own, which no preloaded library sees.
template <class Function>
Function* in_libc(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(::dlopen("libc.so.6", RTLD_NOW), name));
}

/// In a way that says nothing about the pages that were there.
void map_afresh(Memory memory) {
  REQUIRE(::mmap(memory.data(), memory.size(), read_write, anonymous | MAP_FIXED_NOREPLACE, -1,
                 0) == memory.data());
}

/// The second end of a pair, with a region that is tried through each of its keys.
class Owner {
 public:
  void take(Memory memory, unsigned access = any_access) {
    region = pair.b.register_memory(memory, access);
  }

  void check_reaches(std::uint8_t* place) {
    REQUIRE(remote(IBV_WR_RDMA_WRITE, place) == IBV_WC_SUCCESS);
    CHECK(std::memcmp(place, pair.a.bytes.data(), probe) == 0);
  }

  /// `place` is mapped, but not to what was registered.
  void check_cannot_reach(std::uint8_t* place) {
    std::memset(place, 0, probe);
    CHECK(remote(IBV_WR_RDMA_READ, place) == IBV_WC_REM_ACCESS_ERR);
    CHECK(remote(IBV_WR_RDMA_WRITE, place) == IBV_WC_REM_ACCESS_ERR);
    CHECK(remote(IBV_WR_ATOMIC_FETCH_AND_ADD, place) == IBV_WC_REM_ACCESS_ERR);
    const ibv_sge own{reinterpret_cast<std::uintptr_t>(place), probe, region->lkey};
    pair.reconnect();
    CHECK(
        pair.b.perform({IBV_WR_RDMA_WRITE, {own}, pair.a.range(0, 0).addr, pair.a.region->rkey}) ==
        IBV_WC_LOC_PROT_ERR);
    pair.reconnect();
    pair.b.receive({own});
    CHECK(pair.a.perform({IBV_WR_SEND, {pair.a.range(0, probe)}}) == IBV_WC_REM_OP_ERR);
    CHECK(pair.b.received().status == IBV_WC_LOC_PROT_ERR);
    CHECK(is_blank({place, probe}));
    CHECK(pair.a.bytes == pattern(pair.a.bytes.size()));
  }

  ibv_wc_status remote(ibv_wr_opcode opcode, const void* place) {
    pair.reconnect();
    return pair.a.perform(
        {.opcode = opcode,
         .ranges = {pair.a.range(0, opcode < IBV_WR_ATOMIC_CMP_AND_SWP ? probe : 8)},
         .remote = reinterpret_cast<std::uintptr_t>(place),
         .rkey = region->rkey,
         .compare_add = 1});
  }

  Pair pair{{.size = 4096}};
  Region region;
};

void check_departure(const std::function<void(Memory)>& replace) {
  Owner owner;
  const Pages pages{3 * part};
  owner.take(pages.bytes);
  const Memory middle = pages.bytes.subspan(part, part);
  owner.check_reaches(middle.data());
  replace(middle);
  owner.check_cannot_reach(middle.data());
  owner.check_cannot_reach(middle.last(probe).data());
  owner.check_reaches(middle.data() - probe);
  owner.check_reaches(middle.data() + part);

  // Changing its rights does not bring them back, and a new region reaches the new pages.
  REQUIRE(ibv_rereg_mr(owner.region.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                       any_access) == 0);
  CHECK(owner.remote(IBV_WR_RDMA_WRITE, middle.data()) == IBV_WC_REM_ACCESS_ERR);
  const Region old = std::move(owner.region);
  owner.take(middle);
  owner.check_reaches(middle.data());
}

void attach_segment_at(Memory memory, int flags) {
  const int segment = ::shmget(IPC_PRIVATE, memory.size(), 0600);
  const void* attached = ::shmat(segment, memory.data(), flags);
  ::shmctl(segment, IPC_RMID, nullptr);
  REQUIRE(attached == memory.data());
}

TEST_CASE("a key does not reach what comes in the place of its pages", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  const Pages other{part};
  const auto move = [](Memory from, Memory to) {
    REQUIRE(::mremap(from.data(), part, part, MREMAP_MAYMOVE | MREMAP_FIXED, to.data()) ==
            to.data());
    map_afresh(from);
  };
  const std::map<std::string, std::function<void(Memory)>> ways{
      {"munmap", [](Memory memory) { ::munmap(memory.data(), part), map_afresh(memory); }},
      {"syscall",
       [](Memory memory) { ::syscall(SYS_munmap, memory.data(), part), map_afresh(memory); }},
      {"MAP_FIXED",
       [](Memory memory) {
         REQUIRE(::mmap(memory.data(), part, read_write, anonymous | MAP_FIXED, -1, 0) !=
                 MAP_FAILED);
       }},
      {"mremap away", [&](Memory memory) { move(memory, other.bytes); }},
      {"mremap onto", [&](Memory memory) { move(other.bytes, memory); }},
      {"mremap shorter",
       [](Memory memory) {
         ::mremap(memory.data() - part, 2 * part, part, 0), map_afresh(memory);
       }},
      {"MADV_DONTNEED", [](Memory memory) { ::madvise(memory.data(), part, MADV_DONTNEED); }},
      {"SHM_REMAP", [](Memory memory) { attach_segment_at(memory, SHM_REMAP); }}};
  for (const auto& [name, way] : ways) {
    INFO(name);
    check_departure(way);
  }
}

TEST_CASE("the kernel tells of pages that leave behind the shim's back",
          "[departure][unpinned][userfaultfd]") {
  if (lacks_paging_on_demand()) return;
  check_departure([](Memory memory) {
    in_libc<decltype(::munmap)>("munmap")(memory.data(), part);
    map_afresh(memory);
  });
  check_departure([](Memory memory) {
    in_libc<decltype(::madvise)>("madvise")(memory.data(), part, MADV_DONTNEED);
  });
  const Pages other{part};
  check_departure([&](Memory memory) {
    in_libc<decltype(::mremap)>("mremap")(memory.data(), part, part, MREMAP_MAYMOVE | MREMAP_FIXED,
                                          other.bytes.data());
    map_afresh(memory);
  });
}

/// The first whole part within it.
Memory aligned_part_of(std::uintptr_t block) {
  return {reinterpret_cast<std::uint8_t*>((block / part + 1) * part), part};
}

TEST_CASE("a key loses the pages that free and realloc give back", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  constexpr std::size_t large = 64 << 20;  // which glibc always maps alone
  Owner owner;
  auto* block = static_cast<std::uint8_t*>(std::malloc(large));
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  owner.take({block, large});
  const Memory front = aligned_part_of(address);
  const Memory back = aligned_part_of(address + large - 3 * part);
  block = static_cast<std::uint8_t*>(std::realloc(block, large / 2));
  CHECK(reinterpret_cast<std::uintptr_t>(block) == address);
  map_afresh(back);
  owner.check_cannot_reach(back.data());
  owner.check_reaches(front.data());
  std::free(block);
  map_afresh(front);
  owner.check_cannot_reach(front.data());
  for (const Memory memory : {front, back}) ::munmap(memory.data(), part);
}

TEST_CASE("a key loses the end of the heap, and keeps what is freed within it",
          "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  constexpr std::size_t size = 24 << 20;  // more than any hole in the heap
  REQUIRE(::mallopt(M_MMAP_THRESHOLD, 32 << 20) + ::mallopt(M_TRIM_THRESHOLD, 1 << 20) == 2);
  Owner owner;
  const auto allocate = [] { return reinterpret_cast<std::uintptr_t>(std::malloc(size)); };
  const auto release = [](std::uintptr_t block) { std::free(reinterpret_cast<void*>(block)); };
  const std::uintptr_t inner = allocate();
  const std::uintptr_t between = allocate();
  const std::uintptr_t last = allocate();
  REQUIRE((inner < between && between < last));
  release(inner);  // and what is allocated from now on goes there
  const Memory kept = aligned_part_of(inner + size / 2);
  const Memory trimmed = aligned_part_of(last + size / 2);
  owner.take({kept.data(), trimmed.data() + part});
  release(last);
  REQUIRE(::sbrk(0) < trimmed.data());
  const auto again = reinterpret_cast<std::uintptr_t>(std::malloc(size + size / 4));
  REQUIRE((again < last + part && again > between));
  owner.check_cannot_reach(trimmed.data());
  owner.check_reaches(kept.data());
  release(again);
  release(between);
}

TEST_CASE("a key loses a detached segment and an unloaded library", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Owner owner;
  const Pages pages{part};
  attach_segment_at(pages.bytes, SHM_REMAP);
  owner.take(pages.bytes);
  owner.check_reaches(pages.bytes.data());
  REQUIRE(::shmdt(pages.bytes.data()) == 0);
  map_afresh(pages.bytes);
  owner.check_cannot_reach(pages.bytes.data());

  void* library = made(::dlopen("libresolv.so.2", RTLD_NOW));
  Dl_info found{};
  REQUIRE(::dladdr(::dlsym(library, "ns_get16"), &found) != 0);
  const Memory header{static_cast<std::uint8_t*>(found.dli_fbase), 4096};
  owner.take(header, IBV_ACCESS_REMOTE_READ);
  REQUIRE(::dlclose(library) == 0);
  map_afresh(header);
  CHECK(owner.remote(IBV_WR_RDMA_READ, header.data()) == IBV_WC_REM_ACCESS_ERR);
  ::munmap(header.data(), header.size());
}

TEST_CASE("pages that stay keep their key, whatever is tried on them", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Owner owner;
  const Pages pages{4 * part};
  std::uint8_t* base = pages.bytes.data();
  REQUIRE(::mmap(base + 3 * part, part, read_write, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1,
                 0) != MAP_FAILED);
  REQUIRE(::munmap(base + 2 * part, part) == 0);
  owner.take({base + part / 2, part / 2});
  // Registering has not split the mapping, which mremap would refuse.
  CHECK(::mremap(base, 2 * part, 3 * part, 0) == base);
  CHECK(::mmap(base, part, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
  CHECK(errno == EBADF);
  CHECK(::munmap(base + 1, part) != 0);
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::munmap(base, part));
  ::waitpid(child, nullptr, 0);
  owner.check_reaches(base + part / 2);

  owner.take(pages.bytes.last(part));
  CHECK(::madvise(base + 3 * part, part, MADV_DONTNEED) == 0);
  owner.check_reaches(base + 3 * part);
}

TEST_CASE("a window loses its region's pages", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Owner owner;
  const Pages pages{part};
  owner.take(pages.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const End& b = owner.pair.b;
  const Window window{made(ibv_alloc_mw(b.domain.get(), IBV_MW_TYPE_1))};
  const std::uint64_t address = range_of(*owner.region, 0, 0).addr;
  ibv_mw_bind binding{0, IBV_SEND_SIGNALED, {owner.region.get(), address, part, remote_access}};
  REQUIRE(ibv_bind_mw(b.qp.get(), window.get(), &binding) == 0);
  REQUIRE(b.sent().status == IBV_WC_SUCCESS);
  const Request write{IBV_WR_RDMA_WRITE, {owner.pair.a.range(0, probe)}, address, window->rkey};
  CHECK(owner.pair.a.perform(write) == IBV_WC_SUCCESS);
  ::munmap(pages.bytes.data(), part);
  map_afresh(pages.bytes);
  CHECK(owner.pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
  CHECK(is_blank(pages.bytes));
}

TEST_CASE("a region on demand follows its addresses, and their rights", "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Owner owner;
  const Pages pages{part};
  const Region pinned = owner.pair.b.register_memory(pages.bytes);
  owner.take(pages.bytes, any_access | IBV_ACCESS_ON_DEMAND);
  ::munmap(pages.bytes.data(), part);
  map_afresh(pages.bytes);
  REQUIRE(::mprotect(pages.bytes.data(), part, PROT_NONE) == 0);
  CHECK(owner.remote(IBV_WR_RDMA_READ, pages.bytes.data()) == IBV_WC_REM_ACCESS_ERR);
  REQUIRE(::mprotect(pages.bytes.data(), part, PROT_READ) == 0);
  CHECK(owner.remote(IBV_WR_RDMA_WRITE, pages.bytes.data()) == IBV_WC_REM_ACCESS_ERR);
  CHECK(owner.remote(IBV_WR_ATOMIC_FETCH_AND_ADD, pages.bytes.data()) == IBV_WC_REM_ACCESS_ERR);
  CHECK(is_blank(pages.bytes));
  REQUIRE(::mprotect(pages.bytes.data(), part, read_write) == 0);
  owner.check_reaches(pages.bytes.data());
}

TEST_CASE("a page that is protected or truncated fails its request, and not the process",
          "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Owner owner;
  const Pages pages{part};
  const std::unique_ptr<FILE, Destroyer<std::fclose>> file{std::tmpfile()};
  if (GENERATE(true, false)) {
    const int descriptor = ::fileno(file.get());
    REQUIRE(::ftruncate(descriptor, part) == 0);
    REQUIRE(::mmap(pages.bytes.data(), part, read_write, MAP_SHARED | MAP_FIXED, descriptor, 0) !=
            MAP_FAILED);
    owner.take(pages.bytes);
    REQUIRE(::ftruncate(descriptor, 0) == 0);
    CHECK(owner.remote(IBV_WR_RDMA_WRITE, pages.bytes.data()) == IBV_WC_REM_ACCESS_ERR);
  } else {
    owner.take(pages.bytes);
    REQUIRE(::mprotect(pages.bytes.data(), part, PROT_READ) == 0);
    // An adapter would store, as it has pinned the page.
    const ibv_wc_status status = owner.remote(IBV_WR_RDMA_WRITE, pages.bytes.data());
    CHECK(status == (is_blank(pages.bytes) ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS));
  }
}

TEST_CASE("a stream of WRITEs stops at the moment when its pages are replaced",
          "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  Pair pair{{.size = 1 << 20}};
  for (int round = 0; round < 30; ++round) {
    const Pages pages{pair.a.bytes.size()};
    const Region region = pair.b.register_memory(pages.bytes);
    pair.reconnect();
    for (int count = 0; count < 100; ++count) {
      pair.a.post({IBV_WR_RDMA_WRITE,
                   {pair.a.range(0, pages.bytes.size())},
                   range_of(*region, 0, 0).addr,
                   region->rkey});
    }
    REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
    std::jthread replacer{[&] {
      std::ignore =
          ::mmap(pages.bytes.data(), pages.bytes.size(), read_write, anonymous | MAP_FIXED, -1, 0);
    }};
    for (int count = 1; count < 100 && pair.a.sent().status == IBV_WC_SUCCESS;) ++count;
    replacer.join();
    REQUIRE(is_blank(pages.bytes));
  }
}

TEST_CASE("one thread's munmap never takes the pages that another maps there next",
          "[departure][unpinned]") {
  if (lacks_paging_on_demand()) return;
  const auto unmap = GENERATE(&::munmap, in_libc<decltype(::munmap)>("munmap"));
  const Pair pair;
  const auto with_fresh_region = [&](auto&& use) {
    void* memory = ::mmap(nullptr, part, read_write, anonymous, -1, 0);
    const Region region{ibv_reg_mr(pair.b.domain.get(), memory, part, any_access)};
    use(region.get());
    unmap(memory, part);
  };
  const auto churn = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) with_fresh_region([](ibv_mr* /*unused*/) {});
  };
  const std::array others{std::jthread{churn}, std::jthread{churn}};
  for (int round = 0; round < 500; ++round) {
    with_fresh_region([&](ibv_mr* region) {
      REQUIRE(pair.a.perform({IBV_WR_RDMA_WRITE,
                              {pair.a.range(0, 8)},
                              range_of(*made(region), 0, 0).addr,
                              region->rkey}) == IBV_WC_SUCCESS);
    });
  }
}

TEST_CASE("the application can have a userfaultfd of its own on registered memory",
          "[departure][unpinned][userfaultfd]") {
  if (lacks_paging_on_demand()) return;
  const bool is_first = GENERATE(true, false);
  const auto faults = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, 0, 0};
  REQUIRE(::ioctl(faults, UFFDIO_API, &api) == 0);
  Owner owner;
  const Pages pages{2 * part};
  std::ranges::fill(pages.bytes, 0);
  uffdio_register watch{{reinterpret_cast<std::uintptr_t>(pages.bytes.data()), 2 * part},
                        UFFDIO_REGISTER_MODE_MISSING,
                        0};
  if (!is_first) owner.take(pages.bytes);
  CHECK(::ioctl(faults, UFFDIO_REGISTER, &watch) == 0);
  if (is_first) owner.take(pages.bytes);
  ::munmap(pages.bytes.data(), part);
  map_afresh(pages.bytes.first(part));
  owner.check_cannot_reach(pages.bytes.data());
  owner.check_reaches(&pages.bytes[part]);
  ::close(faults);
}

}  // namespace
}  // namespace verbs_test
