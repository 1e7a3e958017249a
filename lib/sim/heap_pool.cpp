#include "sim/heap_pool.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

namespace spindrift::sim {

wire::Packet HeapPool::allocate() {
  if (in_use() >= limit_) return {};
  if (free_.empty()) {
    free_.push_back(blocks_.emplace_back(std::make_unique_for_overwrite<Block>()).get());
  }
  Block& block = *free_.back();
  free_.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(block.bytes.data(), block.bytes.size());
  static_cast<wire::Buffer&>(block) = {.data = &block.bytes[wire::buffer_headroom], .pool = this};
  return wire::Packet{block};
}

void HeapPool::recycle(wire::Buffer& buffer) {
  auto& block = static_cast<Block&>(buffer);
  ASAN_POISON_MEMORY_REGION(block.bytes.data(), block.bytes.size());
  free_.push_back(&block);
}

}  // namespace spindrift::sim
