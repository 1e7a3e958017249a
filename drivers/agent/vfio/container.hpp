#pragma once

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>

#include "agent/vfio/sysfs_function.hpp"
#include "base/address_range.hpp"
#include "os/error.hpp"

namespace spindrift::agent::vfio {

/// An IOMMU domain that holds the one function.
class VfioContainer {
 public:
  VfioContainer(const SysfsFunction& function, const std::string& group)
      : container_(open_node(function, "vfio")), group_(open_node(function, group)) {
    const int container = container_.get();
    os::check(::ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container),
              "VFIO_GROUP_SET_CONTAINER");
    if (::ioctl(container, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0)
      function.refuse("needs the kernel's module vfio_iommu_type1; load it with modprobe");
    const int result = ::ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU);
    if (result < 0 && errno == EPERM)
      function.refuse("has no interrupt remapping; give QEMU's intel-iommu intremap=on");
    os::check(result, "VFIO_SET_IOMMU");
  }

  const os::Descriptor& descriptor() const { return container_; }

  os::Descriptor open_device(const std::string& address) const {
    return os::Descriptor{
        os::check(::ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address.c_str()),
                  "VFIO_GROUP_GET_DEVICE_FD")};
  }

  /// It replaces whatever is there, since any holder of the container may have changed that.
  void map(std::span<std::byte> memory, std::uint64_t io_address) const {
    unmap({io_address, io_address + memory.size()});
    vfio_iommu_type1_dma_map request{
        sizeof request, VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        reinterpret_cast<std::uintptr_t>(memory.data()), io_address, memory.size()};
    os::check(::ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request), "VFIO_IOMMU_MAP_DMA");
  }

  void unmap(AddressRange range) const {
    vfio_iommu_type1_dma_unmap request{};
    request.argsz = sizeof request;
    request.iova = range.start;
    request.size = range.size();
    os::check(::ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request), "VFIO_IOMMU_UNMAP_DMA");
  }

  /// Returns what the IOMMU can map in the upper half of its addresses.
  AddressRange upper_half() const {
    alignas(std::uint64_t) std::array<std::byte, 4096> reply{};
    auto* const info = reinterpret_cast<vfio_iommu_type1_info*>(reply.data());
    info->argsz = reply.size();
    os::check(::ioctl(container_.get(), VFIO_IOMMU_GET_INFO, info), "VFIO_IOMMU_GET_INFO");
    const auto copy_of = [&]<class T>(std::size_t offset, T value) {
      std::memcpy(&value, &reply[offset], sizeof value);
      return value;
    };
    for (std::size_t at = info->cap_offset; at != 0;) {
      const auto header = copy_of(at, vfio_info_cap_header{});
      if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
        using Ranges = vfio_iommu_type1_info_cap_iova_range;
        const auto count = copy_of(at + offsetof(Ranges, nr_iovas), std::uint32_t{});
        const auto last =
            copy_of(at + sizeof(Ranges) + (count - 1) * sizeof(vfio_iova_range), vfio_iova_range{});
        // Nothing here needs more than 48 bits.
        const auto top = std::bit_floor(std::min<std::uint64_t>(last.end, (1ULL << 48) - 1) + 1);
        return {std::max<std::uint64_t>(top / 2, last.start), top};
      }
      at = header.next;
    }
    fail(ENOTSUP, "VFIO does not tell which I/O addresses there are, as it does from Linux 5.4");
  }

 private:
  static os::Descriptor open_node(const SysfsFunction& function, const std::string& name) {
    const std::string path = "/dev/vfio/" + name;
    os::Descriptor node{::open(path.c_str(), O_RDWR | O_CLOEXEC)};
    if (!node && errno == EBUSY) function.refuse("is in use, perhaps by another agent");
    os::check(node.get(), path.c_str());
    return node;
  }

  os::Descriptor container_;
  os::Descriptor group_;
};

}  // namespace spindrift::agent::vfio
