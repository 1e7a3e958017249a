#pragma once

#include <algorithm>
#include <cstdint>

namespace spindrift {

/// Addresses in a process, from `start` up to but not including `end`.
struct AddressRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  constexpr bool empty() const { return start >= end; }
  constexpr std::uint64_t size() const { return end - start; }
  constexpr bool contains(std::uint64_t address) const { return address >= start && address < end; }
  /// What the two have in common, which may be empty.
  constexpr AddressRange operator&(const AddressRange& other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

}  // namespace spindrift
