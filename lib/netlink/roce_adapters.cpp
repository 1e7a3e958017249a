#include "netlink/roce_adapters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

namespace spindrift::netlink {
namespace fs = std::filesystem;
namespace {

std::string line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream{file}, line);
  return line;
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code missing;
  return {fs::directory_iterator{directory, missing}, {}};
}

/// The result lies under /sys/devices, where the shim redirects nothing.
std::optional<fs::path> resolved(const fs::path& link) {
  std::error_code missing;
  fs::path target = fs::canonical(link, missing);
  return missing ? std::nullopt : std::optional{std::move(target)};
}

/// mlx5 keeps its RDMA device when RoCE is turned off, but with no table of GIDs. A RoCE port
/// always has a GID, and only the node's type and the link layer tell iWARP and EFA from it.
bool does_roce(const fs::path& rdma_device) {
  const std::string type = line_of(rdma_device / "node_type");
  const bool is_soft_roce = !line_of(rdma_device / "parent").empty();
  if (is_soft_roce || !(type.empty() || type.ends_with(": CA"))) return false;
  const auto is_set = [](const fs::path& gid) {
    return line_of(gid).find_first_not_of("0:") != std::string::npos;
  };
  return std::ranges::any_of(entries_of(rdma_device / "ports"), [&](const fs::path& port) {
    const std::string layer = line_of(port / "link_layer");
    return layer != "InfiniBand" && layer != "Unknown" &&
           std::ranges::any_of(entries_of(port / "gids"), is_set);
  });
}

/// Each driver has its own time at which `enable_roce` takes effect, if it has that at all.
std::string how_to_turn_roce_off(const fs::path& adapter, const std::string& rdma_device) {
  std::error_code unbound;
  const std::string driver = fs::read_symlink(adapter / "driver", unbound).filename();
  const std::string address = adapter.filename();
  const bool is_auxiliary = address.find(':') == std::string::npos;
  const std::string handle = (is_auxiliary ? "auxiliary/" : "pci/") + address;
  const std::string set =
      fmt::format("devlink dev param set {} name enable_roce value false cmode", handle);
  if (driver.starts_with("mlx5") || rdma_device.starts_with("mlx5"))
    return fmt::format("`{} driverinit; devlink dev reload {}`, which resets the link", set,
                       handle);
  if (driver == "ice") return fmt::format("`{} runtime`", set);
  if (driver == "bnxt_en")
    return fmt::format("`modprobe -r bnxt_re`, or from Linux 6.15 `{} permanent` and a reboot",
                       set);
  if (driver == "qede") return "`modprobe -r qedr`";
  return fmt::format(
      "the parameter enable_roce if `devlink dev param show {}` lists it, or else "
      "by unloading its RDMA driver",
      handle);
}

std::optional<net::Trouble> trouble_with(const fs::path& adapter, const std::string& name,
                                         bool is_socket) {
  const std::vector<fs::path> devices = entries_of(adapter / "infiniband");
  const auto found = std::ranges::find_if(devices, does_roce);
  if (found == devices.end()) return {};
  const std::string rdma_device = found->filename();
  return net::Trouble{
      fmt::format("the adapter of {} does RoCE itself, as {}, and so keeps UDP port 4791", name,
                  rdma_device),
      fmt::format("either turn its RoCE off with {}; or {}set `udp_port` to another, such as 4792, "
                  "in the configuration of every host",
                  how_to_turn_roce_off(adapter, rdma_device),
                  is_socket ? "" : "use the driver socket and ")};
}

}  // namespace

std::optional<fs::path> adapter_of(const NetworkInterface& interface) {
  const fs::path directory = fs::path{"/sys/class/net"} / interface.name;
  // /sys shows the network namespace that mounted it, where the name may be another interface's.
  const std::string mac = line_of(directory / "address");
  if (interface.is_ethernet && !mac.empty() &&
      mac != fmt::format("{:02x}", fmt::join(interface.mac, ":")))
    return {};
  return resolved(directory / "device");
}

std::optional<fs::path> adapter_of(const std::string& dpdk_port) {
  constexpr std::string_view auxiliary = "auxiliary:";
  std::string name = dpdk_port.substr(0, dpdk_port.find(','));
  if (name.starts_with(auxiliary))
    return resolved("/sys/bus/auxiliary/devices/" + name.substr(auxiliary.size()));
  if (std::ranges::count(name, ':') == 1) name = "0000:" + name;
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return resolved("/sys/bus/pci/devices/" + name);
}

Topology::List carriers_of(const Topology& host, const NetworkInterface& interface) {
  const NetworkInterface* master = host.master_of(interface);
  return host.below(master != nullptr && is_bond(*master) ? *master : interface);
}

std::vector<net::Trouble> adapters_keeping_roce_port(const Topology& host,
                                                     const NetworkInterface* interface,
                                                     const std::string& dpdk_port, bool is_socket) {
  std::vector<net::Trouble> found;
  const auto examine = [&](const std::optional<fs::path>& adapter, const std::string& name) {
    if (auto trouble = adapter ? trouble_with(*adapter, name, is_socket) : std::nullopt)
      found.push_back(std::move(*trouble));
  };
  if (!dpdk_port.empty()) {
    examine(adapter_of(dpdk_port), dpdk_port.substr(0, dpdk_port.find(',')));
  } else if (interface != nullptr) {
    for (const NetworkInterface* each : carriers_of(host, *interface))
      examine(adapter_of(*each), each->name);
  }
  return found;
}

}  // namespace spindrift::netlink
