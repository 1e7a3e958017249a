#include "client/shared_arenas.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace spindrift::client {
namespace {

constexpr const char* arena_name = "spindrift-rings";

}  // namespace

os::Descriptor SharedArenas::start(std::size_t reserved) {
  os::Descriptor file = os::create_shared_memory(arena_name, first_size);
  start_with(mappings_.emplace_back(os::Mapping::shared(file)).bytes(), reserved);
  return file;
}

std::span<std::byte> SharedArenas::add(std::size_t size) {
  const os::Descriptor file = os::create_shared_memory(arena_name, next_size(size));
  os::Mapping mapping = os::Mapping::shared(file);
  mappings_.reserve(mappings_.size() + 1);  // Nothing may fail once the engine has it.
  share_(file);
  return mappings_.emplace_back(std::move(mapping)).bytes();
}

/// A stale entry could pass for a new one: see abi/salvage.hpp.
bool SharedArenas::reclaim(std::span<std::byte> block) noexcept {
  const auto page = static_cast<std::size_t>(::getpagesize());
  std::byte* memory = block.data();
  const std::size_t size = block.size();
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % page;
  const std::size_t whole = size > skipped ? (size - skipped) / page * page : 0;
  if (whole > 0 && ::madvise(memory + skipped, whole, MADV_REMOVE) == 0) {
    std::memset(memory, 0, skipped);
    std::memset(memory + skipped + whole, 0, size - skipped - whole);
  } else {
    std::memset(memory, 0, size);
  }
  return true;
}

}  // namespace spindrift::client
