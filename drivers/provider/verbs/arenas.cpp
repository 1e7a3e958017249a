#include "provider/verbs/arenas.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "provider/verbs/errors.hpp"

namespace spindrift::verbs {
namespace {

constexpr const char* arena_name = "spindrift-rings";
constexpr std::size_t first_arena_size = std::size_t{1} << 20;
constexpr std::size_t max_step = std::size_t{1} << 30;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

/// A stale entry could pass for a new one: see abi/salvage.hpp.
void clear(std::byte* memory, std::size_t size) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const std::size_t skipped = round_up(address, page) - address;
  const std::size_t whole = size > skipped ? (size - skipped) / page * page : 0;
  if (whole > 0 && ::madvise(memory + skipped, whole, MADV_REMOVE) == 0) {
    std::memset(memory, 0, skipped);
    std::memset(memory + skipped + whole, 0, size - skipped - whole);
  } else {
    std::memset(memory, 0, size);
  }
}

}  // namespace

os::Descriptor Arenas::start(std::size_t reserved) {
  os::Descriptor file = os::create_shared_memory(arena_name, first_arena_size);
  mappings_.push_back(os::Mapping::shared(file));
  used_ = round_up(reserved, abi::cache_line);
  return file;
}

abi::Place Arenas::take(std::size_t size) {
  if (const auto freed = freed_.extract(size)) return freed.mapped();
  if (const std::size_t last = mappings_.back().bytes().size(); size > last - used_) {
    const os::Descriptor file = os::create_shared_memory(
        arena_name, std::max(std::min(2 * last, max_step), std::bit_ceil(size)));
    os::Mapping mapping = os::Mapping::shared(file);
    mappings_.reserve(mappings_.size() + 1);  // so that the two sides' numbering stays in step
    share_(file);
    mappings_.push_back(std::move(mapping));
    used_ = 0;
  }
  return {mappings_.size() - 1, std::exchange(used_, used_ + size)};
}

Arenas::Block::Block(Arenas& arenas, std::size_t size)
    : arenas_(arenas), size_(round_up(size, abi::cache_line)) {
  const std::lock_guard lock{arenas_.mutex_};
  place_ = arenas_.take(size_);
  memory_ = arenas_.mappings_[place_.arena].bytes().data() + place_.offset;
}

Arenas::Block::~Block() {
  clear(memory_, size_);
  const std::lock_guard lock{arenas_.mutex_};
  errno_of([&] { arenas_.freed_.emplace(size_, place_); });  // if this fails, it is not reused
}

}  // namespace spindrift::verbs
