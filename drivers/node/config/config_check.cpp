// This checks a configuration against the host.
#include <fmt/ranges.h>

#include "config/syntax.hpp"
#include "net/dpdk/adapters.hpp"
#include "net/dpdk/eal.hpp"
#include "node/config/config.hpp"
#include "node/config/owned_port_check.hpp"
#include "node/ports.hpp"
#include "os/scheduling.hpp"

namespace spindrift::node {
namespace {

/// The socket port takes any. The others send Ethernet frames.
bool suits(const netlink::NetworkInterface& interface, Driver driver) {
  return driver == Driver::socket || interface.is_ethernet;
}

std::string interfaces_for(Driver driver) {
  netlink::Netlink netlink;
  std::vector<std::string> names;
  for (const auto& each : netlink::read_interfaces(netlink)) {
    if (suits(each, driver)) names.push_back(each.name);
  }
  return names.empty() ? "an Ethernet interface, of which this host has none"
                       : config::one_of(names);
}

void check_shared(const DeviceSettings& settings, const Config& config) {
  const auto found = netlink::find_interface(settings.interface);
  if (!found || !suits(*found, settings.driver)) {
    settings.origins.refuse(
        "interface",
        fmt::format("no {}interface {:?}", settings.driver == Driver::socket ? "" : "Ethernet ",
                    settings.interface),
        interfaces_for(settings.driver));
  }
  if (const std::uint16_t queues = netlink::receive_queues_of(found->name);
      settings.driver == Driver::af_xdp && queues > netlink::channels_of(found->name)) {
    settings.origins.refuse(
        "driver",
        fmt::format("{} receives on {} queues, and AF_XDP would hear only {}", found->name, queues,
                    netlink::channels_of(found->name)),
        fmt::format("socket, or only combined channels or one queue: see ethtool --set-channels {}",
                    found->name));
  }
  for (const DeviceSettings& other : config.devices) {
    const auto lower = netlink::find_interface(other.interface);
    if (!lower || lower->index != found->parent) continue;
    settings.origins.refuse("interface",
                            fmt::format("{} is a VLAN of {}", found->name, lower->name),
                            fmt::format("only {}, which serves its VLANs too", lower->name));
  }
}

/// The kernel has to answer ARP for them, and to find their routes.
void check_addresses(const TenantSettings& tenant, const DeviceSettings& settings) {
  std::vector<wire::IpAddress> present;
  present.reserve(settings.addresses.size());
  for (const netlink::Prefix& prefix : settings.addresses) present.push_back(prefix.address);
  netlink::Netlink netlink;
  const auto base = netlink::find_interface(settings.interface);
  for (const auto& each : netlink::read_interfaces(netlink)) {
    if (base && (each.index == base->index || each.parent == base->index))
      present.insert(present.end(), each.addresses.begin(), each.addresses.end());
  }
  for (const wire::IpAddress& address : tenant.tenancy.addresses) {
    if (std::ranges::count(present, address) > 0) continue;
    tenant.origins.refuse(
        "addresses", fmt::format("{} does not have {}", settings.interface, address.to_string()),
        settings.dpdk.empty() ? fmt::format("one of its own: ip address add {} dev {}",
                                            address.to_string(), settings.interface)
                              : "it also among the device's `addresses`");
  }
}

void check_dma_device(const TenantSettings& tenant) {
  if (tenant.dma_device.empty() || tenant.dma_device.starts_with("dma_skeleton")) return;
  const std::string adapter = tenant.dma_adapter();
  if (!adapter.empty() && std::filesystem::exists(dpdk::sysfs_directory_of(adapter))) return;
  tenant.origins.refuse("dma_device", fmt::format("no DMA device {:?}", tenant.dma_device),
                        "dma_skeleton0, or a name that begins with the PCI address of one");
}

}  // namespace

void check_cpus(const Config& config) {
  const std::vector<unsigned> allowed = os::allowed_cpus();
  for (const unsigned cpu : config.cpus) {
    if (std::ranges::count(allowed, cpu) > 0) continue;
    config.origins.refuse("cpus", fmt::format("cannot run on CPU {}", cpu),
                          fmt::format("some of {}", fmt::join(allowed, ", ")));
  }
}

void check_ports(const Config& config) {
  for (const DeviceSettings& settings : config.devices) {
    if (settings.dpdk.empty()) {
      check_shared(settings, config);
    } else {
      check_owned_port(settings, config);
    }
  }
  check_tenants_addresses(config);
}

void check_tenants_addresses(const Config& config) {
  for (const DeviceSettings& settings : config.devices) {
    for (const TenantSettings* tenant : config.tenants_on(settings))
      check_addresses(*tenant, settings);
  }
}

void check_hugepages(const Config& config) {
  const std::size_t free = dpdk::free_hugepage_megabytes();
  for (const DeviceSettings& settings : config.devices) {
    if (!dpdk::lacks_iommu(settings.dpdk)) continue;
    const std::string problem = dpdk::bare_name_of(settings.dpdk) + " is behind no IOMMU, and ";
    if (config.hugepages == Hugepages::none)
      config.origins.refuse("hugepages", problem + "so needs them", "auto or true");
    if (free >= hugepage_megabytes_for(config)) continue;
    settings.origins.refuse("dpdk", fmt::format("{}{} MiB of hugepages are free", problem, free),
                            fmt::format("{} MiB (see vm.nr_hugepages), or vfio-pci and an IOMMU",
                                        hugepage_megabytes_for(config)));
  }
  if (config.hugepages == Hugepages::always && free < hugepage_megabytes_for(config)) {
    config.origins.refuse(
        "hugepages", fmt::format("{} MiB of them are free", free),
        fmt::format("{} MiB (see vm.nr_hugepages), or auto", hugepage_megabytes_for(config)));
  }
}

void check_keys(const Config& config) {
  const auto check = [](const auto& table) {
    if (table.origins.has("key_file")) check_key_file(table.origins.of("key_file"), table.key_file);
  };
  check(config);
  std::ranges::for_each(config.devices, check);
  std::ranges::for_each(config.tenants, check);
}

void check_against_host(const Config& config) {
  check_keys(config);
  check_cpus(config);
  check_ports(config);
  check_hugepages(config);
  std::ranges::for_each(config.tenants, check_dma_device);
}

}  // namespace spindrift::node
