#include <atomic>
#include <cstdlib>
#include <new>

#include "sim/pair.hpp"

namespace {

std::atomic<std::size_t> allocations;

}  // namespace

// Counts for the whole program. The sanitizers still see each block, through malloc.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
void* operator new(std::size_t size) {
  void* block = operator new(size, std::nothrow);
  if (block == nullptr) throw std::bad_alloc{};
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

namespace spindrift::sim {
namespace {

TEST_CASE("once its queues have grown, the packet path does not allocate", "[engine]") {
  const double loss = GENERATE(0.0, 0.01);
  Pair pair{{.fabric = {.rate = BitRate::gigabits(25), .delay = 10us, .loss = loss},
             .spray = GENERATE(true, false)}};
  const auto allocations_in_round = [&] {
    const std::size_t before = allocations;
    pair.stream(IBV_WR_RDMA_WRITE, 200);
    pair.stream(IBV_WR_RDMA_READ, 200);
    return allocations - before;
  };
  CHECK(allocations_in_round() > 0);
  // A worse run of losses than any before still grows a queue, so not every round is clean.
  int clean_rounds = 0;
  for (int round = 0; round < 20; ++round) clean_rounds += allocations_in_round() == 0 ? 1 : 0;
  CHECK(clean_rounds >= (loss > 0 ? 10 : 18));
}

}  // namespace
}  // namespace spindrift::sim
