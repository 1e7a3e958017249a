#include "crypto/secret_memory.hpp"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <memory_resource>
#include <mutex>

namespace spindrift::crypto {
namespace {

class UndumpedPages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t /*alignment*/) override {
    void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc{};
    if (::madvise(pages, size, MADV_DONTDUMP) == 0) return pages;
    ::munmap(pages, size);
    throw std::bad_alloc{};
  }
  void do_deallocate(void* pages, std::size_t size, std::size_t /*alignment*/) override {
    ::munmap(pages, size);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

struct Heap {
  std::mutex mutex;
  UndumpedPages pages;
  /// The largest block holds one of OpenSSL's buffers for a record.
  std::pmr::unsynchronized_pool_resource pool{
      {.max_blocks_per_chunk = 64, .largest_required_pool_block = 32 << 10}, &pages};
};

/// It is never destroyed, since an engine's threads outlive its program's exit().
Heap& heap() {
  static Heap& only = *new Heap;
  return only;
}

}  // namespace

void* allocate_secret(std::size_t size, std::size_t alignment) {
  const std::lock_guard lock{heap().mutex};
  // A pool aligns a block only as well as its size is aligned.
  return heap().pool.allocate((size + alignment - 1) / alignment * alignment, alignment);
}

void free_secret(void* memory, std::size_t size, std::size_t alignment) noexcept {
  ::explicit_bzero(memory, size);
  const std::lock_guard lock{heap().mutex};
  heap().pool.deallocate(memory, (size + alignment - 1) / alignment * alignment, alignment);
}

StackWiper::~StackWiper() {
  std::array<char, 32 << 10> below;
  ::explicit_bzero(below.data(), below.size());
}

}  // namespace spindrift::crypto
