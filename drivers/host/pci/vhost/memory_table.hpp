#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "host/pci/vhost/vhost_user.hpp"
#include "os/mapping.hpp"

namespace spindrift::pci::vhost {

/// A guest's memory, mapped here. QEMU names its parts by the addresses that they have in QEMU.
class MemoryTable {
 public:
  MemoryTable() = default;
  /// Throws std::system_error for a file that cannot be mapped, or whose owner could shrink it.
  explicit MemoryTable(const Message& message) {
    const auto count = message.read<std::uint32_t>();
    if (count != message.descriptors.size())
      throw std::runtime_error("its memory table has not one file for each region");
    for (std::size_t i = 0; i < count; ++i) {
      const auto region =
          message.read<MemoryRegion>(sizeof(std::uint64_t) + i * sizeof(MemoryRegion));
      os::Mapping file = os::Mapping::shared(message.descriptors[i]);
      const std::span all = file.bytes();
      if (region.file_offset > all.size() || region.size > all.size() - region.file_offset)
        throw std::runtime_error("a region of its memory table lies outside its file");
      regions_.push_back(
          {region.frontend_address, all.subspan(region.file_offset, region.size), std::move(file)});
    }
  }

  bool empty() const { return regions_.empty(); }

  /// Returns null unless one region holds all of the range.
  std::byte* find(std::uint64_t frontend_address, std::size_t size) const {
    for (const Region& region : regions_) {
      const std::uint64_t offset = frontend_address - region.frontend_address;
      if (offset < region.bytes.size() && size <= region.bytes.size() - offset)
        return &region.bytes[offset];
    }
    return nullptr;
  }

 private:
  struct Region {
    std::uint64_t frontend_address;
    std::span<std::byte> bytes;
    os::Mapping file;
  };

  std::vector<Region> regions_;
};

}  // namespace spindrift::pci::vhost
