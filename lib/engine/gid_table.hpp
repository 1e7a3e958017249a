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
///
/// That one is also 1 and 3, where scripts expect Soft-RoCE's and ConnectX's first IPv4 address.
class GidTable {
 public:
  /// Returns whether anything changed. Addresses that do not fit are left out.
  bool update(std::vector<net::Gid> addresses);

  /// Returns null for an empty slot, or one past the end.
  const net::Gid* at(std::size_t index) const {
    const std::size_t slot = index < 4 ? std::size_t{index == 2} : index - 2;
    return slot < slots_.size() && slots_[slot] ? &*slots_[slot] : nullptr;
  }
  /// The addresses are in the order of their numbers, and each is there once.
  std::span<const wire::LocalAddress> addresses() const { return addresses_; }
  /// Returns the lowest of its numbers.
  std::optional<std::uint8_t> index_of(const wire::LocalAddress& address) const;

 private:
  std::array<std::optional<net::Gid>, abi::max_addresses> slots_;  // 0, 2, 4, 5 and on
  std::vector<wire::LocalAddress> addresses_;
};

}  // namespace spindrift::engine
