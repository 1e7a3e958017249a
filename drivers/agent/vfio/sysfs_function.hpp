#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "os/descriptor.hpp"

namespace spindrift::agent::vfio {

/// A PCI function as sysfs shows it, whichever driver has it. What throws has a message for a
/// person.
class SysfsFunction {
 public:
  /// A group of virtio's registers.
  struct Place {
    std::uint8_t bar = 0;
    std::uint32_t offset = 0;
  };
  struct Places {
    Place common;
    Place notify;
    std::uint32_t notify_stride = 0;
    Place configuration;
  };

  /// Throws unless the function is Spindrift's. That is found out without disturbing its driver.
  explicit SysfsFunction(std::string address);

  const std::string& address() const { return address_; }
  const Places& places() const { return places_; }
  /// Returns the number of its IOMMU group, and throws unless it has one of its own.
  std::string own_group() const;
  /// Without ATS, QEMU loses invalidations, and the card could write to memory that was unmapped.
  void require_ats() const;
  /// Returns the name of the driver that had it, which may be empty or vfio-pci too.
  std::string bind_to_vfio() const;
  /// Undoes that, once nothing of VFIO's is open. What fails is left.
  void give_back_to(const std::string& former) const;

  [[noreturn]] void refuse(const std::string& why) const;
  [[noreturn]] void refuse_as_foreign() const;

 private:
  template <class Word>
  Word read(std::uint32_t offset) const;
  std::string driver() const;
  std::uint32_t find_places();
  std::optional<std::string> read_mark(std::uint32_t window) const;

  std::string address_;
  std::filesystem::path directory_;
  os::Descriptor configuration_;
  Places places_;
};

}  // namespace spindrift::agent::vfio
