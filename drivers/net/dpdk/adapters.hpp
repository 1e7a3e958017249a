// What the name of a device for DPDK says, and what this host's sysfs says of that device.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace spindrift::dpdk {

enum class Bus { none, pci, auxiliary, vmbus, virtual_device };

// A `device` is DPDK's name for it, which may be followed by a comma and its driver's arguments.
Bus bus_of(const std::string& device);
/// Returns the name without the bus before it or the arguments after it.
std::string bare_name_of(const std::string& device);
/// Returns the devices that EAL arguments allow by name.
std::vector<std::string> devices_allowed_by(const std::vector<std::string>& arguments);

/// The directory need not exist. A virtual device has none.
std::filesystem::path sysfs_directory_of(const std::string& device);
/// Returns the kernel's driver that is bound to the device in that directory, or an empty name.
std::string kernel_driver_at(const std::filesystem::path& directory);
/// Returns whether the device is given physical addresses, which only hugepages keep.
bool lacks_iommu(const std::string& device);

/// DPDK's drivers are plug-ins, and distributions package each by itself.
struct DriverPackages {
  std::vector<std::string> missing;  // of those that may drive the device, by Debian's names
  bool has_any = false;
};
DriverPackages driver_packages_for(const std::string& device);

}  // namespace spindrift::dpdk
