#include "client/pinned_arenas.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace spindrift::client {
namespace {

constexpr std::size_t max_packed_block = 16 << 10;
constexpr std::size_t min_pinned_arena = 64 << 10;
constexpr std::size_t max_pinned_arena = 2 << 20;
static_assert(sizeof(abi::DoorbellQueue) <= Pinner::start_size);

AddressRange addresses_of(const os::Mapping& memory) {
  const auto start = reinterpret_cast<std::uintptr_t>(memory.bytes().data());
  return {start, start + memory.bytes().size()};
}

os::Mapping in_whole_pages(std::size_t size) {
  return os::Mapping::anonymous(pages_of({0, size}).size());
}

}  // namespace

PinnedArenas::Piece::Piece(Pinner& pinner, std::size_t size)
    : memory(in_whole_pages(size)), pin(pinner, addresses_of(memory), true) {}

PinnedArenas::PinnedArenas(Pinner& pinner)
    : pinner_(pinner), doorbell_(in_whole_pages(sizeof(abi::DoorbellQueue))) {
  start_with(doorbell_.bytes(), sizeof(abi::DoorbellQueue));
  ring_at(doorbell_.bytes().data());
}

void PinnedArenas::pin_doorbell() {
  const std::lock_guard lock{pins_mutex_};
  if (!has_pinned_doorbell_) pinner_.pin_at_start(addresses_of(doorbell_));
  has_pinned_doorbell_ = true;
}

std::span<std::byte> PinnedArenas::add(std::size_t /*size*/) {
  // At most an eighth is pinned before its time, and many small rings still take few mappings.
  const std::size_t size =
      std::clamp(std::bit_floor(packed_size_ / 8), min_pinned_arena, max_pinned_arena);
  const std::span<std::byte> arena = packed_.emplace_back(pinner_, size).memory.bytes();
  packed_size_ += size;
  return arena;
}

std::optional<Arenas::Alone> PinnedArenas::add_alone(std::size_t size) {
  if (size <= max_packed_block) return {};
  auto piece = std::make_unique<Piece>(pinner_, size);
  const Alone block{{0, piece->pin.io_address()}, piece->memory.bytes().first(size)};
  const std::lock_guard lock{pins_mutex_};
  alone_.emplace(block.bytes.data(), std::move(piece));
  return block;
}

abi::Place PinnedArenas::name_of(abi::Place place) const {
  const std::uint64_t start =
      place.arena == 0 ? pinner_.start() : packed_[place.arena - 1].pin.io_address();
  return {0, start + place.offset};
}

/// Discarding the pages would leave the card with the old ones.
bool PinnedArenas::reclaim(std::span<std::byte> block) noexcept {
  if (block.size() <= max_packed_block) {
    std::memset(block.data(), 0, block.size());
    return true;
  }
  const std::lock_guard lock{pins_mutex_};
  alone_.erase(block.data());
  return false;
}

}  // namespace spindrift::client
