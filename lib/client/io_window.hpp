#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>

#include "base/address_range.hpp"

namespace spindrift::client {

/// Hands out a context's I/O addresses in slots, each aligned to its size, which is a power of two.
/// An IOMMU widens an invalidation to just such a range, and so never to another slot.
class IoWindow {
 public:
  /// A slot that is given back waits behind so many others, so that a stale address meets a fault
  /// and not the next region. A longer wait would scatter the IOMMU's page tables.
  static constexpr std::size_t quarantine = 256;

  /// The window is itself a slot.
  explicit IoWindow(AddressRange window) { free_[order_of(window.size())].insert(window.start); }

  /// The first slot is at the window's start. Gives none if there is no room.
  std::optional<AddressRange> take(std::uint64_t size) {
    if (size > std::uint64_t{1} << (orders - 1)) return {};
    for (;; release_oldest()) {
      if (const auto slot = split_off(order_of(size))) return slot;
      if (waiting_.empty()) return {};
    }
  }

  void give_back(AddressRange slot) {
    waiting_.push_back(slot);
    if (waiting_.size() > quarantine) release_oldest();
  }

 private:
  static constexpr unsigned orders = 63;

  static unsigned order_of(std::uint64_t size) { return std::countr_zero(std::bit_ceil(size)); }

  std::optional<AddressRange> split_off(unsigned wanted) {
    unsigned order = wanted;
    while (order < orders && free_[order].empty()) ++order;
    if (order == orders) return {};
    const std::uint64_t start = free_[order].extract(free_[order].begin()).value();
    while (order-- > wanted) free_[order].insert(start + (std::uint64_t{1} << order));
    return AddressRange{start, start + (std::uint64_t{1} << wanted)};
  }

  void release_oldest() {
    std::uint64_t start = waiting_.front().start;
    unsigned order = order_of(waiting_.front().size());
    waiting_.pop_front();
    for (; free_[order].erase(start ^ std::uint64_t{1} << order) != 0; ++order)
      start &= ~(std::uint64_t{1} << order);
    free_[order].insert(start);
  }

  std::array<std::set<std::uint64_t>, orders> free_;  // by the logarithm of their size
  std::deque<AddressRange> waiting_;
};

}  // namespace spindrift::client
