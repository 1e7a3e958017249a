#include "client/private_arenas.hpp"

#include <algorithm>

namespace spindrift::client {

PrivateArenas::PrivateArenas(Layout layout, std::size_t cores,
                             std::function<void(std::span<std::byte>)> share)
    : layout_(layout), share_(std::move(share)) {
  const std::size_t doorbells = cores * sizeof(abi::Doorbell);
  start_with(make(layout == Layout::packed ? std::max(doorbells, first_size) : doorbells),
             doorbells);
}

std::span<std::byte> PrivateArenas::add(std::size_t size) {
  const std::span<std::byte> arena = make(layout_ == Layout::packed ? next_size(size) : size);
  share_(arena);
  return arena;
}

std::span<std::byte> PrivateArenas::make(std::size_t size) {
  if (layout_ == Layout::packed) return packed_.emplace_back(os::Mapping::anonymous(size)).bytes();
  return std::as_writable_bytes(std::span{separate_.emplace_back(size / sizeof(Line))});
}

}  // namespace spindrift::client
