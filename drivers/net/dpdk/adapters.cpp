#include "net/dpdk/adapters.hpp"

#include <fmt/format.h>
#include <rte_config.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>
#include <utility>

namespace spindrift::dpdk {
namespace fs = std::filesystem;
namespace {

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream{file} >> word;
  return word;
}

/// Returns the ends of the names of DPDK's `net` drivers that may take the device.
std::vector<std::string> drivers_for(const std::string& device) {
  if (bus_of(device) == Bus::vmbus) return {"netvsc"};
  if (bus_of(device) == Bus::auxiliary) return {"mlx5"};
  if (bus_of(device) != Bus::pci) return {};
  const fs::path directory = sysfs_directory_of(device);
  if (kernel_driver_at(directory) == "mlx4_core") return {"mlx4"};
  const std::map<std::string, std::vector<std::string>> by_vendor{
      {"0x1414", {"mana"}},
      {"0x14e4", {"bnxt"}},
      {"0x15ad", {"vmxnet3"}},
      {"0x15b3", {"mlx5"}},
      {"0x1ae0", {"gve"}},
      {"0x1af4", {"virtio"}},
      {"0x1d0f", {"ena"}},
      {"0x8086", {"ice", "iavf", "i40e", "ixgbe", "igc", "e1000", "idpf"}}};
  const auto found = by_vendor.find(first_word_of(directory / "vendor"));
  return found != by_vendor.end() ? found->second : std::vector<std::string>{};
}

}  // namespace

Bus bus_of(const std::string& device) {
  const std::string name = device.substr(0, device.find(','));
  std::string shape = bare_name_of(device);
  std::ranges::replace_if(
      shape, [](unsigned char letter) { return std::isxdigit(letter) != 0; }, '0');
  if (name.starts_with("auxiliary:")) return shape.empty() ? Bus::none : Bus::auxiliary;
  if (shape == "00000000-0000-0000-0000-000000000000") return Bus::vmbus;
  if (name.starts_with("vmbus:")) return Bus::none;
  if (shape == "0000:00:00.0" || shape == "00:00.0") return Bus::pci;
  return name.starts_with("net_") ? Bus::virtual_device : Bus::none;
}

std::string bare_name_of(const std::string& device) {
  std::string name = device.substr(0, device.find(','));
  if (name.starts_with("auxiliary:") || name.starts_with("vmbus:"))
    name.erase(0, name.find(':') + 1);
  return name;
}

std::vector<std::string> devices_allowed_by(const std::vector<std::string>& arguments) {
  std::vector<std::string> devices;
  bool follows = false;
  for (const std::string& word : arguments) {
    if (word == "--") break;  // DPDK reads no further.
    if (std::exchange(follows, word == "-a" || word == "--allow")) devices.push_back(word);
    for (const std::string_view joined : {"-a", "--allow="}) {
      if (!follows && word.starts_with(joined)) devices.push_back(word.substr(joined.size()));
    }
  }
  return devices;
}

fs::path sysfs_directory_of(const std::string& device) {
  std::string name = bare_name_of(device);
  const Bus bus = bus_of(device);
  if (bus == Bus::auxiliary) return "/sys/bus/auxiliary/devices/" + name;
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (bus == Bus::vmbus) return "/sys/bus/vmbus/devices/" + name;
  if (bus != Bus::pci) return {};
  return fmt::format("/sys/bus/pci/devices/{}{}", std::ranges::count(name, ':') == 1 ? "0000:" : "",
                     name);
}

std::string kernel_driver_at(const fs::path& directory) {
  std::error_code unbound;
  return fs::read_symlink(directory / "driver", unbound).filename();
}

bool lacks_iommu(const std::string& device) {
  if (bus_of(device) != Bus::pci) return false;
  const fs::path directory = sysfs_directory_of(device);
  const std::string driver = kernel_driver_at(directory);
  return driver == "uio_pci_generic" || driver == "igb_uio" ||
         first_word_of(directory / "iommu_group/name") == "vfio-noiommu";
}

DriverPackages driver_packages_for(const std::string& device) {
  // The directory ends in the release's ABI, as in pmds-25.0, and so do the plug-ins and packages.
  const std::string plugins = RTE_EAL_PMD_PATH;
  const std::string abi = plugins.substr(plugins.rfind('-') + 1);
  DriverPackages packages;
  for (const std::string& driver : drivers_for(device)) {
    if (fs::exists(fmt::format("{}/librte_net_{}.so.{}", plugins, driver, abi))) {
      packages.has_any = true;
      continue;
    }
    const bool ends_in_digit = std::isdigit(static_cast<unsigned char>(driver.back())) != 0;
    packages.missing.push_back(fmt::format("librte-net-{}{}{}", driver, ends_in_digit ? "-" : "",
                                           abi.substr(0, abi.find('.'))));
  }
  return packages;
}

}  // namespace spindrift::dpdk
