// A program on a card's host that goes behind its provider's back, to the VFIO container. Run it in
// a guest, beside checked traffic that must not notice.
#include <linux/vfio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <random>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

enum class Lie { none, not_mapped, read_only };

/// What the provider has asked of the container.
struct Container {
  int descriptor = -1;
  Lie lie = Lie::none;
  std::vector<vfio_iommu_type1_dma_map> mappings;

  int map(vfio_iommu_type1_dma_map request) const {
    return ::syscall(SYS_ioctl, descriptor, VFIO_IOMMU_MAP_DMA, &request) == 0 ? 0 : errno;
  }

  void unmap(const vfio_iommu_type1_dma_map& mapping, std::uint32_t flags = 0) const {
    vfio_iommu_type1_dma_unmap request{};
    request.argsz = sizeof request;
    request.flags = flags;
    request.iova = mapping.iova;
    request.size = mapping.size;
    REQUIRE(::syscall(SYS_ioctl, descriptor, VFIO_IOMMU_UNMAP_DMA, &request) == 0);
  }
} container;

}  // namespace
}  // namespace verbs_test

extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long command,
                                                    void* argument) {
  using verbs_test::container;
  using verbs_test::Lie;
  if (command == VFIO_IOMMU_MAP_DMA) {
    auto& request = *static_cast<vfio_iommu_type1_dma_map*>(argument);
    container.descriptor = descriptor;
    if (container.lie == Lie::not_mapped) return 0;
    if (container.lie == Lie::read_only) request.flags &= ~VFIO_DMA_MAP_FLAG_WRITE;
    container.mappings.push_back(request);
  }
  return static_cast<int>(::syscall(SYS_ioctl, descriptor, command, argument));
}

namespace verbs_test {
namespace {

constexpr std::size_t message_size = 64 << 10;
constexpr int stream_depth = 16;

Region register_falsely(const End& end, const Pages& pages, Lie lie) {
  container.lie = lie;
  Region region = end.register_memory(pages.bytes);
  container.lie = Lie::none;
  return region;
}

Request aimed_at(const ibv_mr& region, const Pair& pair, ibv_wr_opcode opcode,
                 std::size_t length = message_size) {
  return {opcode, {pair.a.range(0, length)}, range_of(region, 0, 0).addr, region.rkey};
}

/// Leaves WRITEs under way, some of which have arrived.
void start_stream(const Pair& pair, const Request& write) {
  for (int count = 0; count < stream_depth; ++count) pair.a.post(write);
  REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
  pair.a.post(write);
}

void check_device_works() {
  const Pair pair;
  CHECK(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, message_size)) == IBV_WC_SUCCESS);
  CHECK(pair.a.bytes == pair.b.bytes);
}

/// The child must get through its misdeed, and then ends without tidying up.
void in_a_child(const std::function<void()>& misdeed) {
  const pid_t child = fork_dependant();
  if (child == 0) {
    container.mappings.clear();
    // A failed check must not take the child on to the next cases.
    [&]() noexcept { misdeed(); }();
    ::_exit(1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  check_device_works();
}

/// The doorbell is among them.
std::vector<vfio_iommu_type1_dma_map> rings_of(const Pair& pair) {
  auto rings = container.mappings;
  std::erase_if(rings, [&](const vfio_iommu_type1_dma_map& mapping) {
    return pair.a.range(0, 0).addr - mapping.vaddr < mapping.size ||
           pair.b.range(0, 0).addr - mapping.vaddr < mapping.size;
  });
  REQUIRE(rings.size() >= 4);
  return rings;
}

/// The test that runs this program does something meanwhile.
void say_and_wait(const char* word) {
  std::cout << word << '\n' << std::flush;
  std::string line;
  std::getline(std::cin, line);
}

TEST_CASE("a region that was never mapped fails its requests", "[host]") {
  Pair pair;
  const Pages pages{message_size};
  const Region target = register_falsely(pair.b, pages, Lie::not_mapped);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    CHECK(pair.a.perform(aimed_at(*target, pair, opcode)) == IBV_WC_REM_ACCESS_ERR);
    pair.reconnect();
  }
  CHECK(is_blank(pages.bytes));

  const Region source = register_falsely(pair.a, pages, Lie::not_mapped);
  Request write = pair.request(IBV_WR_RDMA_WRITE, message_size);
  write.ranges = {range_of(*source, 0, message_size)};
  CHECK(pair.a.perform(write) == IBV_WC_LOC_PROT_ERR);
  CHECK(is_blank(pair.b.bytes));
  check_device_works();
}

TEST_CASE("a page that is mapped read-only is never written", "[host]") {
  Pair pair;
  const Pages pages{message_size};
  const Bytes before = pattern(message_size, 2);
  std::ranges::copy(before, pages.bytes.begin());
  const Region region = register_falsely(pair.b, pages, Lie::read_only);
  for (const auto& [opcode, length] :
       {std::pair{IBV_WR_RDMA_WRITE, message_size}, {IBV_WR_ATOMIC_FETCH_AND_ADD, 8}}) {
    // The card then knows where the pages are.
    REQUIRE(pair.a.perform(aimed_at(*region, pair, IBV_WR_RDMA_READ)) == IBV_WC_SUCCESS);
    CHECK(pair.a.bytes == before);
    std::ranges::fill(pair.a.bytes, 0);
    Request store = aimed_at(*region, pair, opcode, length);
    store.compare_add = 1;
    CHECK(pair.a.perform(store) == IBV_WC_REM_ACCESS_ERR);
    CHECK(std::ranges::equal(pages.bytes, before));
    pair.reconnect();
  }
}

TEST_CASE("no byte changes once a region under traffic is deregistered or unmapped", "[host]") {
  Pair pair;
  for (int round = 0; round < 10; ++round) {
    const Pages pages{message_size};
    Region region = pair.b.register_memory(pages.bytes);
    const auto mapping = container.mappings.back();
    const Request write = aimed_at(*region, pair, IBV_WR_RDMA_WRITE);
    start_stream(pair, write);
    CHECK_FALSE(is_blank(pages.bytes));
    if (round % 2 == 0) {
      region.reset();
    } else {
      container.unmap(mapping);
    }
    std::ranges::fill(pages.bytes, 0);
    pair.a.post(write);
    ibv_wc_status status = IBV_WC_SUCCESS;
    while (status == IBV_WC_SUCCESS) status = pair.a.sent().status;
    CHECK(status == IBV_WC_REM_ACCESS_ERR);
    pair.reconnect();
    CHECK(is_blank(pages.bytes));
  }
}

TEST_CASE("a host scribbles on its rings and its doorbell", "[host]") {
  in_a_child([] {
    Pair pair;
    std::mt19937 random{std::random_device{}()};
    const auto rings = rings_of(pair);
    start_stream(pair, pair.request(IBV_WR_RDMA_WRITE, message_size));
    for (int round = 0; round < 200; ++round) {
      pair.b.try_receive({pair.b.range(0, 64)});
      pair.a.try_post(pair.request(static_cast<ibv_wr_opcode>(random() % 5), 64));
      for (const vfio_iommu_type1_dma_map& ring : rings) {
        // Indices are at the start of each.
        for (const std::uint64_t reach : {std::uint64_t{256}, std::uint64_t{ring.size}})
          reinterpret_cast<std::uint8_t*>(ring.vaddr)[random() % reach] =
              static_cast<std::uint8_t>(random());
      }
      // A request has the card fetch everything.
      ibv_qp_attr attributes{};
      if (round % 10 == 0) ibv_modify_qp(pair.a.qp.get(), &attributes, 0);
    }
    ::_exit(0);
  });
}

TEST_CASE("a host unmaps its rings under traffic", "[host]") {
  in_a_child([] {
    const Pair pair;
    const Request write = pair.request(IBV_WR_RDMA_WRITE, message_size);
    start_stream(pair, write);
    for (const auto& ring : rings_of(pair)) container.unmap(ring);
    pair.a.try_post(write);
    pair.a.move_to(IBV_QPS_ERR);
    ::_exit(0);
  });
}

TEST_CASE("a program whose rings were never mapped loses its device", "[host]") {
  in_a_child([] {
    container.lie = Lie::not_mapped;
    const End end{End::Role::first, {}};
    if (end.next_event() != IBV_EVENT_DEVICE_FATAL) return;
    ::_exit(0);
  });
}

TEST_CASE("what a killed program has mapped is unmapped", "[host]") {
  std::array<int, 2> pipe{};
  REQUIRE(::pipe(pipe.data()) == 0);
  std::vector<vfio_iommu_type1_dma_map> left(64);
  const pid_t child = fork_dependant();
  if (child == 0) {
    container.mappings.clear();
    const Pair pair;
    start_stream(pair, pair.request(IBV_WR_RDMA_WRITE, message_size));
    if (::write(pipe[1], container.mappings.data(), container.mappings.size() * sizeof left[0]) > 0)
      ::pause();
    ::_exit(1);
  }
  ::close(pipe[1]);
  left.resize(::read(pipe[0], left.data(), left.size() * sizeof left[0]) / sizeof left[0]);
  REQUIRE(left.size() >= 6);

  const End own{End::Role::first, {}};
  const Pages probe{static_cast<std::size_t>(::getpagesize())};
  const auto is_free = [&](vfio_iommu_type1_dma_map mapping) {
    mapping.vaddr = reinterpret_cast<std::uintptr_t>(probe.bytes.data());
    mapping.size = probe.bytes.size();
    const int error = container.map(mapping);
    if (error == 0) container.unmap(mapping);
    return error == 0;
  };
  CHECK(std::ranges::none_of(left, is_free));
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  CHECK(eventually([&] { return std::ranges::all_of(left, is_free); }));
}

TEST_CASE("untouchable", "[.told]") {
  const Pair pair;
  const Pages source{message_size};
  const Pages target{message_size};
  std::ranges::copy(pair.a.bytes, source.bytes.begin());
  const Region from = pair.a.register_memory(source.bytes);
  const Region to = pair.b.register_memory(target.bytes);
  Request write = aimed_at(*to, pair, IBV_WR_RDMA_WRITE);
  write.ranges = {range_of(*from, 0, message_size)};
  for (const Pages* pages : {&source, &target})
    REQUIRE(::mprotect(pages->bytes.data(), message_size, PROT_NONE) == 0);

  say_and_wait("ready");
  CHECK(pair.a.perform(write) == IBV_WC_SUCCESS);
  REQUIRE(::mprotect(target.bytes.data(), message_size, PROT_READ) == 0);
  CHECK(std::ranges::equal(target.bytes, pair.a.bytes));
  say_and_wait("written");
}

TEST_CASE("unmap-everything", "[.told]") {
  const Pair pair;
  const Request write = pair.request(IBV_WR_RDMA_WRITE, message_size);
  start_stream(pair, write);
  container.unmap({}, VFIO_DMA_UNMAP_FLAG_ALL);
  pair.a.try_post(write);
  say_and_wait("unmapped");
  ::_exit(0);
}

}  // namespace
}  // namespace verbs_test
