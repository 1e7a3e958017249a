#include "node/config/owned_port_check.hpp"

#include <fmt/format.h>

#include <fstream>
#include <set>

#include "config/syntax.hpp"
#include "net/dpdk/adapters.hpp"
#include "net/dpdk/eal.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr const char* vmbus_devices = "/sys/bus/vmbus/devices";
constexpr const char* vmbus_driver = "uio_hv_generic";

/// A directory that is not there has none.
std::set<fs::path> entries_of(const fs::path& directory) {
  std::error_code none;
  return {fs::directory_iterator{directory, none}, fs::directory_iterator{}};
}

std::string network_adapters() {
  std::vector<std::string> names;
  for (const fs::path& device : entries_of("/sys/bus/pci/devices")) {
    std::string kind;
    std::ifstream{device / "class"} >> kind;
    if (kind.starts_with("0x02")) names.push_back(device.filename());
  }
  return names.empty() ? "a PCI network adapter, of which this host has none"
                       : config::one_of(names);
}

void check_pci(const config::Origins& origins, const char* key, const std::string& device) {
  const fs::path directory = dpdk::sysfs_directory_of(device);
  const std::string address = directory.filename();
  if (!fs::exists(directory)) origins.refuse(key, "no PCI device " + address, network_adapters());
  const std::string driver = dpdk::kernel_driver_at(directory);
  // The last three share an adapter with DPDK.
  const std::set<std::string> usable{"vfio-pci",  "uio_pci_generic", "igb_uio",
                                     "mlx5_core", "mlx4_core",       "mana"};
  if (!usable.contains(driver)) {
    origins.refuse(key,
                   fmt::format("{} is bound to {}", address, driver.empty() ? "no driver" : driver),
                   "vfio-pci or uio_pci_generic: dpdk-devbind.py --bind=vfio-pci " + address);
  }
}

/// On Azure some frames, ARP among them, reach only the synthetic interface above the function.
void check_not_under_netvsc(const DeviceSettings& settings) {
  const fs::path function = dpdk::sysfs_directory_of(settings.dpdk);
  for (const fs::path& interface : entries_of(function / "net")) {
    const fs::path synthetic = interface / "master/device";
    if (dpdk::kernel_driver_at(synthetic) != "hv_netvsc") continue;
    const std::string address = function.filename();
    settings.origins.refuse(
        "dpdk", fmt::format("{} is only the virtual function of a Hyper-V interface", address),
        fmt::format(R"("vmbus:{}", with vf = "{}")", fs::canonical(synthetic).filename().string(),
                    address));
  }
}

void check_vmbus(const DeviceSettings& settings, const Config& config) {
  const fs::path directory = dpdk::sysfs_directory_of(settings.dpdk);
  const std::string uuid = directory.filename();
  if (!fs::exists(directory)) {
    settings.origins.refuse("dpdk", "no VMBus device " + uuid,
                            "that of an interface: readlink /sys/class/net/NAME/device");
  }
  if (const std::string driver = dpdk::kernel_driver_at(directory); driver != vmbus_driver) {
    settings.origins.refuse(
        "dpdk", fmt::format("{} is bound to {}", uuid, driver.empty() ? "no driver" : driver),
        fmt::format("{0}: driverctl -b vmbus set-override {1} {0}", vmbus_driver, uuid));
  }
  constexpr std::string_view network_class = "{f8615163-df3e-46c5-913f-f2d2f965ed0e}";
  for (const fs::path& other : entries_of(vmbus_devices)) {
    std::string kind;
    std::ifstream{other / "class_id"} >> kind;
    const auto names_it = [&](const DeviceSettings& each) {
      return dpdk::sysfs_directory_of(each.dpdk) == other;
    };
    if (kind != network_class || dpdk::kernel_driver_at(other) != vmbus_driver ||
        std::ranges::any_of(config.devices, names_it))
      continue;
    settings.origins.refuse(
        "dpdk", fmt::format("DPDK would also take {}", other.filename().string()),
        fmt::format("a [[device]] for each interface that is bound to {}", vmbus_driver));
  }
  if (!settings.vf.empty()) check_pci(settings.origins, "vf", settings.vf);
}

void check_driver(const config::Origins& origins, const char* key, const std::string& device) {
  const auto [missing, has_any] = dpdk::driver_packages_for(device);
  if (has_any || missing.empty()) return;
  origins.refuse(key, "DPDK has no driver for " + dpdk::bare_name_of(device),
                 "the package " + config::one_of(missing));
}

}  // namespace

void check_owned_port(const DeviceSettings& settings, const Config& config) {
  if (dpdk::is_private_copy()) {
    settings.origins.refuse("dpdk", "the bundle has no drivers for a port that DPDK owns",
                            "the driver socket, af_packet or af_xdp, or the Debian package");
  }
  const dpdk::Bus bus = dpdk::bus_of(settings.dpdk);
  if (bus == dpdk::Bus::pci) {
    check_pci(settings.origins, "dpdk", settings.dpdk);
    check_not_under_netvsc(settings);
  }
  if (bus == dpdk::Bus::vmbus) check_vmbus(settings, config);
  if (bus == dpdk::Bus::auxiliary && !fs::exists(dpdk::sysfs_directory_of(settings.dpdk))) {
    settings.origins.refuse("dpdk", "no device auxiliary:" + dpdk::bare_name_of(settings.dpdk),
                            "one of those in /sys/bus/auxiliary/devices");
  }
  check_driver(settings.origins, "dpdk", settings.dpdk);
  check_driver(settings.origins, "vf", settings.vf);
  if (const auto found = netlink::find_interface(settings.interface);
      found && found->kind != "tun") {
    settings.origins.refuse("interface", found->name + " exists",
                            "a new name, or that of a TAP, for the kernel's side of the port");
  }
}

}  // namespace spindrift::node
