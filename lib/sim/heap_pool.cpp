#include "sim/heap_pool.hpp"

#include <bit>

#include "base/allocation.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

namespace spindrift::sim {

wire::Packet HeapPool::take(std::vector<Block*>& from, std::size_t room) {
  if (in_use() >= limit_) return {};
  const std::size_t size = wire::buffer_headroom + room;
  const auto grow = [&] {
    from.reserve(std::bit_ceil(blocks_.size() + 1));  // so that recycle() needs no memory
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    auto bytes = std::make_unique_for_overwrite<std::uint8_t[]>(size);
    from.push_back(&blocks_.emplace_back());
    from.back()->bytes = std::move(bytes);
  };
  if (from.empty() && !try_allocating(allocation_failures_, grow)) return {};
  Block& block = *from.back();
  from.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(block.bytes.get(), size);
  static_cast<wire::Buffer&>(block) = {.data = &block.bytes[wire::buffer_headroom],
                                       .pool = this,
                                       .room = static_cast<std::uint32_t>(room)};
  return wire::Packet{block};
}

void HeapPool::recycle(wire::Buffer& buffer) {
  auto& block = static_cast<Block&>(buffer);
  ASAN_POISON_MEMORY_REGION(block.bytes.get(), wire::buffer_headroom + block.room);
  (block.room == wire::run_room ? free_runs_ : free_).push_back(&block);
}

}  // namespace spindrift::sim
