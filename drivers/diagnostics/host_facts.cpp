#include "diagnostics/host_facts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/ethtool.h>
#include <rte_version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "diagnostics/rdma_core.hpp"
#include "net/dpdk/eal.hpp"
#include "netlink/host_troubles.hpp"
#include "netlink/roce_adapters.hpp"
#include "os/scheduling.hpp"

namespace spindrift::diagnostics {
namespace {

namespace fs = std::filesystem;

/// A fact that is not known gets no line.
std::string fact(std::string_view name, const std::string& value) {
  return value.empty() ? "" : fmt::format("  {:<22} {}\n", name, printable(value));
}

/// Returns the rest of the file's first line that begins so, without its punctuation.
std::string value_in(const fs::path& file, std::string_view start = "") {
  std::ifstream lines{file};
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(start)) continue;
    const std::size_t first = line.find_first_not_of(start.empty() ? "" : "\t :=\"", start.size());
    return first == std::string::npos ? "" : line.substr(first, line.find('"', first) - first);
  }
  return "";
}

std::string name_behind(const fs::path& link) {
  std::error_code missing;
  return fs::read_symlink(link, missing).filename();
}

template <std::size_t Size>
std::string text_in(const char (&field)[Size]) {  // NOLINT(modernize-avoid-c-arrays): the kernel's
  return {field, ::strnlen(field, Size)};
}

std::string describe_adapter(const fs::path& adapter) {
  std::string id;
  if (const std::string vendor = value_in(adapter / "vendor"); !vendor.empty())
    id = vendor + ':' + value_in(adapter / "device");
  std::string lines = fact("device", adapter.filename()) +
                      fact("bus", name_behind(adapter / "subsystem")) + fact("PCI id", id) +
                      fact("bound to", name_behind(adapter / "driver")) +
                      fact("NUMA node", value_in(adapter / "numa_node")) +
                      fact("IOMMU group", name_behind(adapter / "iommu_group"));
  std::error_code none;
  for (const auto& rdma : fs::directory_iterator{adapter / "infiniband", none})
    lines += fact("RDMA device",
                  rdma.path().filename().string() + ' ' + value_in(rdma.path() / "fw_ver"));
  return lines;
}

/// Returns the names of the offloads that are on.
std::string offloads_of(const std::string& interface) {
  // Each of ethtool's commands is some 32-bit words, with an array behind them.
  constexpr std::uint32_t max_features = 256;
  std::array<std::uint32_t, 3 + max_features * ETH_GSTRING_LEN / 4> names{ETHTOOL_GSTRINGS,
                                                                          ETH_SS_FEATURES};
  struct {
    std::uint32_t command = ETHTOOL_GFEATURES;
    std::uint32_t size = max_features / 32;
    std::array<ethtool_get_features_block, max_features / 32> blocks{};
  } features;
  if (!netlink::ask_ethtool(interface, &features) || features.size > features.blocks.size() ||
      !netlink::ask_ethtool(interface, names.data()))
    return "";
  std::vector<std::string> active;
  for (std::size_t index = 0; index < names[2]; ++index) {
    const char* name = reinterpret_cast<const char*>(&names[3]) + index * ETH_GSTRING_LEN;
    if ((features.blocks[index / 32].active >> index % 32 & 1U) != 0)
      active.emplace_back(name, ::strnlen(name, ETH_GSTRING_LEN));
  }
  return fmt::format("{}", fmt::join(active, " "));
}

std::string describe_driver(const std::string& interface) {
  std::string lines;
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (netlink::ask_ethtool(interface, &driver)) {
    lines += fact("kernel driver", text_in(driver.driver) + ' ' + text_in(driver.version)) +
             fact("firmware", text_in(driver.fw_version));
  }
  ethtool_channels queues{};
  queues.cmd = ETHTOOL_GCHANNELS;
  if (netlink::ask_ethtool(interface, &queues)) {
    lines += fact("queues", fmt::format("{} combined, {} receive, {} transmit",
                                        queues.combined_count, queues.rx_count, queues.tx_count));
  }
  ethtool_ringparam rings{};
  rings.cmd = ETHTOOL_GRINGPARAM;
  if (netlink::ask_ethtool(interface, &rings))
    lines +=
        fact("rings", fmt::format("{} receive, {} transmit", rings.rx_pending, rings.tx_pending));
  if (const auto speed = netlink::speed_of(interface))
    lines += fact("speed", fmt::format("{:g} Gbit/s", speed->bits_per_second() / 1e9));
  return lines + fact("offloads", offloads_of(interface));
}

std::string describe_interface(const netlink::NetworkInterface& interface) {
  const std::string& name = interface.name;
  std::vector<std::string> addresses;
  addresses.reserve(interface.subnets.size());
  for (const auto& [address, length] : interface.subnets)
    addresses.push_back(fmt::format("{}/{}", address.to_string(), length));
  const char* state = interface.is_up ? "no carrier" : "down";
  const auto adapter = netlink::adapter_of(interface);
  return printable(name) + '\n' + fact("kind", interface.kind) +
         fact("state", interface.is_running ? "up" : state) +
         fact("MTU", std::to_string(interface.mtu)) +
         fact("stacked on", netlink::name_of(interface.lower)) +
         fact("member of", netlink::name_of(interface.master)) +
         fact("addresses", fmt::format("{}", fmt::join(addresses, " "))) +
         fact("rp_filter, arp_ignore",
              fmt::format("{}, {}", netlink::ipv4_setting(name, "rp_filter"),
                          netlink::ipv4_setting(name, "arp_ignore"))) +
         (interface.is_loopback ? "" : describe_driver(name)) +
         (adapter ? describe_adapter(*adapter) : "");
}

}  // namespace

std::string describe_versions() {
  utsname system{};
  ::uname(&system);
  const auto rdma_core = find_rdma_core();
  return fact("Spindrift", SPINDRIFT_VERSION) + fact("DPDK", rte_version()) +
         fact("rdma-core", rdma_core ? rdma_core->release : "not installed") +
         fact("kernel", fmt::format("{} {} {}", system.sysname, system.release, system.machine)) +
         fact("distribution", value_in("/etc/os-release", "PRETTY_NAME")) +
         fact("compiler", __VERSION__);
}

std::string describe_machine() {
  return fact("processor", value_in("/proc/cpuinfo", "model name")) +
         fact("CPUs allowed", std::to_string(os::allowed_cpus().size())) +
         fact("memory", value_in("/proc/meminfo", "MemTotal")) +
         fact("free hugepages", fmt::format("{} MiB", dpdk::free_hugepage_megabytes())) +
         fact("maker", value_in("/sys/class/dmi/id/sys_vendor")) +
         fact("model", value_in("/sys/class/dmi/id/product_name")) +
         fact("user", ::geteuid() == 0 ? "root" : "not root") +
         fact("net.core.rmem_max", value_in("/proc/sys/net/core/rmem_max")) +
         fact("net.core.wmem_max", value_in("/proc/sys/net/core/wmem_max")) +
         fact("yama.ptrace_scope", value_in("/proc/sys/kernel/yama/ptrace_scope"));
}

std::string describe_interfaces(const std::vector<std::string>& dpdk_ports) {
  netlink::Netlink kernel;
  std::string lines;
  for (const netlink::NetworkInterface& each : netlink::read_interfaces(kernel))
    lines += describe_interface(each);
  for (const std::string& port : dpdk_ports) {
    if (const auto adapter = netlink::adapter_of(port))
      lines += printable(port) + ", which DPDK owns\n" + describe_adapter(*adapter);
  }
  return lines;
}

}  // namespace spindrift::diagnostics
