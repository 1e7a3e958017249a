#include "client/arenas.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/allocation.hpp"

namespace spindrift::client {

void Arenas::start_with(std::span<std::byte> arena, std::size_t reserved) {
  arenas_.push_back(arena);
  first_ = arena;
  used_in_last_ = in_whole_lines(reserved);
}

std::size_t Arenas::next_size(std::size_t size) const {
  constexpr std::size_t max_step = std::size_t{1} << 30;
  return std::max(std::min(2 * arenas_.back().size(), max_step), std::bit_ceil(size));
}

Arenas::Block Arenas::allocate(std::size_t size) {
  size = in_whole_lines(size);
  if (const auto alone = add_alone(size)) return {*this, {}, alone->name, alone->bytes};
  const std::lock_guard lock{mutex_};
  const abi::Place place = take(size);
  return {*this, place, name_of(place), arenas_[place.arena].subspan(place.offset, size)};
}

abi::Place Arenas::take(std::size_t size) {
  if (const auto freed = freed_.extract(size)) return freed.mapped();
  if (size > arenas_.back().size() - used_in_last_) {
    // Nothing may fail once the engine has the arena, or the two sides would number them apart.
    arenas_.reserve(std::bit_ceil(arenas_.size() + 1));
    arenas_.push_back(add(size));
    used_in_last_ = 0;
  }
  return {arenas_.size() - 1, std::exchange(used_in_last_, used_in_last_ + size)};
}

void Arenas::release(abi::Place place, std::span<std::byte> bytes) noexcept {
  if (!reclaim(bytes)) return;
  const std::lock_guard lock{mutex_};
  // If this fails, the block is only lost to later use.
  std::ignore = try_allocating([&] { freed_.emplace(bytes.size(), place); });
}

}  // namespace spindrift::client
