#include "monitor/sysfs_tree.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "abi/capabilities.hpp"
#include "base/link_speed.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::monitor {
namespace fs = std::filesystem;
namespace {

void write_file(const fs::path& path, std::string_view text) {
  const os::Descriptor file{
      os::check(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644),
                path.c_str())};
  os::write_all(file.get(), fmt::format("{}\n", text));
}

void write_line(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  write_file(path, text);
}

void write_link(const fs::path& target, const fs::path& path) {
  fs::create_directories(path.parent_path());
  fs::remove(path);
  fs::create_symlink(target, path);
}

/// Returns text such as "fe80:0000:...".
std::string in_groups(wire::ByteView bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    text += fmt::format("{}{:02x}{:02x}", at == 0 ? "" : ":", bytes[at], bytes[at + 1]);
  }
  return text;
}

/// Programs look the interface up, and a container has only `lo` for certain.
std::string as_seen(const SysfsDevice& device, const std::string& interface) {
  return device.is_tenant ? "lo" : interface;
}

fs::path port_directory(const fs::path& root, const std::string& device) {
  return root / "class/infiniband" / device / "ports/1";
}

void write_port(const fs::path& port) {
  write_line(port / "link_layer", "Ethernet");
  write_line(port / "cap_mask", fmt::format("{:#010x}", abi::port_capabilities));
  for (const char* name : {"lid", "sm_lid"}) write_line(port / name, "0x0");
  for (const char* name : {"lid_mask_count", "sm_sl"}) write_line(port / name, "0");
  write_line(port / "pkeys/0", "0xffff");
  for (int index = 0; index < abi::gid_table_size; ++index) {
    write_line(port / "gid_attrs/types" / std::to_string(index), "RoCE v2");
  }
  for (const char* name : {"gids", "gid_attrs/ndevs", "counters", "hw_counters"})
    fs::create_directory(port / name);
}

/// Scripts go from a device to its interface this way.
void write_interface(const fs::path& interfaces, const std::string& name) {
  write_line(interfaces / name / "dev_port", "0");
  write_line(interfaces / name / "dev_id", "0x0");
  for (const char* file : {"address", "ifindex", "mtu", "operstate"})
    write_link(fs::path{"/sys/class/net"} / name / file, interfaces / name / file);
}

/// The shim shows this link as a character device, which the `dev` files must match.
void write_node(const fs::path& root, const std::string& name) {
  write_link("/dev/null", root / "dev/infiniband" / name);
}

void write_class_entry(const fs::path& entry, std::string_view abi_version) {
  write_line(entry / "abi_version", abi_version);
  write_line(entry / "dev", "1:3");
}

void write_device(const fs::path& device, const SysfsDevice& described) {
  std::array<std::uint8_t, 8> guid{};
  wire::Writer{guid.data()}.u64(described.guid);
  write_line(device / "node_type", "1: CA");
  write_line(device / "node_desc", described.name);
  write_line(device / "node_guid", in_groups(guid));
  write_line(device / "sys_image_guid", in_groups(guid));
  write_line(device / "fw_ver", SPINDRIFT_VERSION);
  write_line(device / "hw_rev", "0");
  write_line(device / "hca_type", "Spindrift");
  write_line(device / "board_id", "spindrift");
  write_line(device / "device/numa_node", "-1");
  write_interface(device / "device/net", as_seen(described, described.interface));
  write_port(device / "ports/1");
}

}  // namespace

SysfsDevice::SysfsDevice(const engine::Device& device)
    : name(device.config().name), guid(device.guid()), is_tenant(device.is_tenant()) {
  set_link(device.link());
}

SysfsDevice::SysfsDevice(const engine::DeviceConfig& config)
    : name(config.name), guid(engine::guid_of(config.link_state.mac)), is_tenant(false) {
  set_link(engine::DeviceLink::of(config.link_state));
}

SysfsDevice::SysfsDevice(const abi::mailbox::Description& description)
    : name(description.name.begin(), std::ranges::find(description.name, '\0')),
      guid(description.guid),
      is_tenant(true),
      is_up(description.is_up != 0),
      rate(static_cast<double>(description.bits_per_second)) {
  for (std::size_t index = 0; index < gids.size(); ++index) {
    const wire::IpAddress address{description.gids[index]};
    if (address != wire::IpAddress{}) gids[index] = {{address}, {}};
  }
}

void SysfsDevice::set_link(const engine::DeviceLink& link) {
  interface = link.state.interface;
  is_up = link.state.is_up;
  rate = link.state.rate;
  for (std::size_t index = 0; index < gids.size(); ++index) {
    if (const net::Gid* gid = link.gids.at(index)) gids[index] = *gid;
  }
}

void replace_port_file(const fs::path& root, const std::string& device, const fs::path& file,
                       std::string_view text) {
  const fs::path draft = root / fmt::format("draft{}", ::gettid());
  write_file(draft, text);
  fs::rename(draft, port_directory(root, device) / file);
}

void update_sysfs_port(const fs::path& root, const SysfsDevice& device) {
  const auto replace = [&](const fs::path& file, std::string_view text) {
    // An engine in a process that has given up root can start, as long as nothing has changed.
    std::string present;
    std::getline(std::ifstream{port_directory(root, device.name) / file}, present);
    if (present != text) replace_port_file(root, device.name, file, text);
  };
  for (int index = 0; index < abi::gid_table_size; ++index) {
    const std::string name = std::to_string(index);
    const std::optional<net::Gid>& gid = device.gids[index];
    if (gid) replace("gid_attrs/ndevs/" + name, as_seen(device, gid->interface));
    replace("gids/" + name, in_groups((gid ? gid->address.ip : wire::IpAddress{}).bytes));
    if (!gid) fs::remove(port_directory(root, device.name) / "gid_attrs/ndevs" / name);
  }
  const LinkSpeed speed = LinkSpeed::of(device.rate);
  replace("rate", fmt::format("{} Gb/sec ({})", speed.gigabits, speed.name));
  replace("phys_state", device.is_up ? "5: LinkUp" : "3: Disabled");
  replace("state", device.is_up ? "4: ACTIVE" : "1: DOWN");
}

void write_sysfs_tree(const fs::path& root, const engine::Engine& engine) {
  std::vector<SysfsDevice> devices;
  for (const auto& device : engine.devices()) {
    if (!device->is_tenant()) devices.emplace_back(*device);
  }
  write_sysfs_tree(root, devices);
}

void write_sysfs_tree(const fs::path& root, const std::vector<SysfsDevice>& devices) {
  const fs::path verbs = root / "class/infiniband_verbs";
  write_line(verbs / "abi_version", "6");
  write_class_entry(root / "class/misc/rdma_cm", "4");
  write_node(root, "rdma_cm");
  std::size_t index = 0;
  for (const SysfsDevice& each : devices) {
    const std::string node = fmt::format("uverbs{}", index++);
    const fs::path device = root / "class/infiniband" / each.name;
    write_device(device, each);
    update_sysfs_port(root, each);
    for (const fs::path& entry : {verbs / node, device / "device/infiniband_verbs" / node}) {
      write_class_entry(entry, "1");
      write_line(entry / "ibdev", each.name);
    }
    write_link(fs::path{"../../infiniband"} / each.name / "device", verbs / node / "device");
    // No device is listed before it has its node.
    write_node(root, node);
  }
}

}  // namespace spindrift::monitor
