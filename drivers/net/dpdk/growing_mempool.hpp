// A DPDK mempool that takes memory only as its objects are needed.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "os/mapping.hpp"

struct rte_mempool;

namespace spindrift::dpdk {

/// Its objects lie densely in memory of its own, which no adapter can reach. Behind each thread's
/// cache is a stack, so the object that is given out is the one most likely to be in the CPU's
/// cache. It never shrinks.
class GrowingMempool : NonMovable {
 public:
  /// Each pool takes this much of DPDK's own memory.
  static constexpr std::size_t dpdk_megabytes = 3;

  struct Shape {
    std::size_t max_objects;
    std::size_t object_size;
    std::size_t cache_size;        // for each thread
    std::size_t private_size = 0;  // This is the size of the mempool's own private area.
  };
  /// Runs once for each new object, before any thread can get it.
  using Initialiser = void (*)(rte_mempool* mempool, void* object);

  GrowingMempool(const Shape& shape, Initialiser initialise);
  ~GrowingMempool();

  rte_mempool* get() const { return mempool_; }
  std::uint64_t allocation_failures() const { return failures_.load(std::memory_order_relaxed); }

 private:
  /// The callbacks through which DPDK reaches the stack.
  struct Driver;

  void push(std::span<void* const> objects);
  bool pop(std::span<void*> objects);
  bool grow();

  Initialiser initialise_;
  rte_mempool* mempool_;
  // DPDK pushes new objects while pop() is growing the pool.
  std::recursive_mutex mutex_;
  std::vector<void*> free_;
  std::vector<os::Mapping> chunks_;
  bool is_closing_ = false;
  std::atomic<std::uint64_t> failures_ = 0;
};

}  // namespace spindrift::dpdk
