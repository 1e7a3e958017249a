#include "net/dpdk/growing_mempool.hpp"

#include <fmt/format.h>
#include <rte_mempool.h>

#include <algorithm>
#include <bit>

#include "net/dpdk/eal.hpp"

namespace spindrift::dpdk {

struct GrowingMempool::Driver {
  static GrowingMempool& owner_of(const rte_mempool* mempool) {
    return *static_cast<GrowingMempool*>(mempool->pool_config);
  }

  static int enqueue(rte_mempool* mempool, void* const* objects, unsigned count) {
    owner_of(mempool).push({objects, count});
    return 0;
  }

  static int dequeue(rte_mempool* mempool, void** objects, unsigned count) {
    return owner_of(mempool).pop({objects, count}) ? 0 : -ENOBUFS;
  }

  static unsigned get_count(const rte_mempool* mempool) {
    GrowingMempool& owner = owner_of(mempool);
    const std::lock_guard lock{owner.mutex_};
    return static_cast<unsigned>(owner.free_.size());
  }

  static int enrol() {
    rte_mempool_ops operations{};
    std::ranges::copy(std::string_view{name}, operations.name);
    operations.alloc = [](rte_mempool* /*mempool*/) { return 0; };
    operations.enqueue = enqueue;
    operations.dequeue = dequeue;
    operations.get_count = get_count;
    return rte_mempool_register_ops(&operations);
  }

  static constexpr const char* name = "spindrift_growing";
  /// DPDK's table is short, so this takes its place before DPDK loads its own drivers.
  static inline const int index = enrol();
};

GrowingMempool::GrowingMempool(const Shape& shape, Initialiser initialise)
    : initialise_(initialise) {
  static int pools = 0;
  check(Driver::index, "cannot register the mempool's driver");
  mempool_ = rte_mempool_create_empty(
      fmt::format("growing{}", pools++).c_str(), static_cast<unsigned>(shape.max_objects),
      static_cast<unsigned>(shape.object_size), static_cast<unsigned>(shape.cache_size),
      static_cast<unsigned>(shape.private_size), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
  if (mempool_ == nullptr) fail("cannot allocate packet buffers");
  rte_mempool_set_ops_byname(mempool_, Driver::name, this);
}

GrowingMempool::~GrowingMempool() {
  is_closing_ = true;  // DPDK pops every object, even those that a thread's cache has.
  rte_mempool_free(mempool_);
}

void GrowingMempool::push(std::span<void* const> objects) {
  const std::lock_guard lock{mutex_};
  free_.insert(free_.end(), objects.begin(), objects.end());
}

bool GrowingMempool::pop(std::span<void*> objects) {
  const std::lock_guard lock{mutex_};
  while (free_.size() < objects.size()) {
    if (!grow()) return false;
  }
  std::copy_n(free_.end() - std::ssize(objects), objects.size(), objects.begin());
  free_.resize(free_.size() - objects.size());
  return true;
}

bool GrowingMempool::grow() {
  if (is_closing_ || mempool_->populated_size >= mempool_->size) return false;
  try {
    // With room for every object, push() never allocates.
    free_.reserve(
        std::bit_ceil(mempool_->populated_size + os::Mapping::huge_page / mempool_->elt_size));
    chunks_.push_back(os::Mapping::one_huge_page());
  } catch (const std::exception&) {
    ++failures_;
    return false;  // The caller sees a pool that has run out.
  }
  const std::span memory = chunks_.back().bytes();
  const std::size_t old = free_.size();
  if (rte_mempool_populate_iova(mempool_, reinterpret_cast<char*>(memory.data()), RTE_BAD_IOVA,
                                memory.size(), nullptr, nullptr) <= 0) {
    ++failures_;
    chunks_.pop_back();
    return false;
  }
  for (void* object : std::span{free_}.subspan(old)) initialise_(mempool_, object);
  return true;
}

}  // namespace spindrift::dpdk
