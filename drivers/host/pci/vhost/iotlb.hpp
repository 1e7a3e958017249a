#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/address_range.hpp"
#include "base/non_movable.hpp"
#include "os/mapping.hpp"

namespace spindrift::pci::vhost {

inline constexpr std::uint64_t io_page = 4096;
/// No IOMMU translates addresses from here on.
inline constexpr std::uint64_t io_address_limit = 1ULL << 57;

constexpr std::uint64_t page_of(std::uint64_t address) { return address & ~(io_page - 1); }

/// Remembers where a host's pages are in this process. The function's thread changes it while a
/// core reads it, and neither waits. It is a set-associative cache of leaves, each for 2 MiB of I/O
/// addresses. It holds up to 32 GiB of them, in up to 64 MiB.
class Iotlb : NonMovable {
 public:
  static constexpr std::uint64_t leaf_span = 2 << 20;

  /// Returns null unless the address's page is here with that right.
  std::byte* find(std::uint64_t address, bool is_write) const {
    const std::size_t first = first_way(address / leaf_span);
    for (std::size_t leaf = first; leaf < first + ways; ++leaf) {
      const std::uint64_t tag = tags_[leaf];
      if (!is_tag_of(tag, address / leaf_span)) continue;
      const std::uintptr_t found = entry(leaf, address);
      // The leaf may have been given to other addresses meanwhile.
      if (found == 0 || (is_write && (found & writable) == 0) || tags_[leaf] != tag) break;
      return reinterpret_cast<std::byte*>(page_of(found) + address % io_page);
    }
    return nullptr;
  }

  /// Both addresses are those of whole pages. A page does not lose a right by this.
  void insert(std::uint64_t address, std::byte* page, bool is_writable) {
    Entry& place = entry(leaf_for(address / leaf_span), address);
    const auto value = reinterpret_cast<std::uintptr_t>(page);
    if (place != (value | writable))
      place.store(is_writable ? value | writable : value, std::memory_order_release);
  }

  void remove(AddressRange range) {
    range = range & AddressRange{0, io_address_limit};
    if (range.empty()) return;
    if (range.size() / leaf_span > sets) {
      for (std::size_t leaf = 0; leaf < leaves; ++leaf) remove_from(leaf, range);
      return;
    }
    for (std::uint64_t span = range.start / leaf_span; span * leaf_span < range.end; ++span) {
      for (std::size_t way = 0; way < ways; ++way) remove_from(first_way(span) + way, range);
    }
  }

  /// It also gives the memory back.
  void clear() {
    remove({0, io_address_limit});
    ::madvise(entries_.bytes().data(), entries_.bytes().size(), MADV_DONTNEED);
  }

 private:
  using Entry = std::atomic<std::uintptr_t>;
  static constexpr std::uintptr_t writable = 1;
  static constexpr std::size_t ways = 4;
  static constexpr std::size_t sets = 4096;
  static constexpr std::size_t leaves = ways * sets;
  static constexpr std::size_t leaf_entries = leaf_span / io_page;
  /// A tag is 0, or a span's number plus one, with a serial number above it.
  static constexpr std::uint64_t serial_unit = 2 * io_address_limit / leaf_span;

  static bool is_tag_of(std::uint64_t tag, std::uint64_t span) {
    return tag % serial_unit == span + 1;
  }
  /// Neighbours get different sets, and so do the starts of windows that lie far apart.
  static std::size_t first_way(std::uint64_t span) {
    return (span + (span / sets * 0x9e3779b97f4a7c15 >> 40)) % sets * ways;
  }
  Entry& entry(std::size_t leaf, std::uint64_t address) const {
    return reinterpret_cast<Entry*>(
        entries_.bytes().data())[leaf * leaf_entries + address % leaf_span / io_page];
  }

  std::size_t leaf_for(std::uint64_t span) {
    const std::size_t first = first_way(span);
    std::size_t chosen = first + serial_ % ways;
    for (std::size_t leaf = first; leaf < first + ways; ++leaf) {
      if (is_tag_of(tags_[leaf], span)) return leaf;
      if (tags_[leaf] == 0) chosen = leaf;
    }
    tags_[chosen] = 0;
    erase(chosen, {0, leaf_span});
    tags_[chosen] = ++serial_ * serial_unit + span + 1;
    return chosen;
  }

  void remove_from(std::size_t leaf, AddressRange range) {
    const std::uint64_t tag = tags_[leaf];
    if (tag == 0) return;
    const std::uint64_t start = (tag % serial_unit - 1) * leaf_span;
    const AddressRange common = range & AddressRange{start, start + leaf_span};
    if (common.empty()) return;
    if (common.size() == leaf_span) {
      tags_[leaf] = 0;
    } else {
      erase(leaf, common);
    }
  }

  void erase(std::size_t leaf, AddressRange range) {
    for (std::uint64_t page = page_of(range.start); page < range.end; page += io_page)
      entry(leaf, page).store(0, std::memory_order_release);
  }

  std::vector<std::atomic<std::uint64_t>> tags_ = std::vector<std::atomic<std::uint64_t>>(leaves);
  os::Mapping entries_ = os::Mapping::anonymous(leaves * leaf_entries * sizeof(Entry));
  std::uint64_t serial_ = 0;
};

}  // namespace spindrift::pci::vhost
