#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "abi/capabilities.hpp"
#include "net/route_resolver.hpp"

namespace spindrift::engine {

/// A device's addresses, by the numbers that applications know them by. An address keeps its
/// number, except that 0 always has one of the most useful kind: IPv4, or else global IPv6.
class GidTable {
 public:
  /// Returns whether anything changed. Addresses that do not fit are left out.
  bool update(std::vector<net::Gid> addresses);

  /// Returns null for an empty slot, or one past the end.
  const net::Gid* at(std::size_t index) const {
    return index < slots_.size() && slots_[index] ? &*slots_[index] : nullptr;
  }
  /// The addresses are in the order of their numbers.
  std::span<const wire::LocalAddress> addresses() const { return addresses_; }
  std::optional<std::uint8_t> index_of(const wire::LocalAddress& address) const;

 private:
  std::array<std::optional<net::Gid>, abi::gid_table_size> slots_;
  std::vector<wire::LocalAddress> addresses_;
};

}  // namespace spindrift::engine
