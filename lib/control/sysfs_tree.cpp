#include "control/sysfs_tree.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::control {
namespace fs = std::filesystem;
namespace {

void write_line(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  const os::Descriptor file{
      os::check(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), path.c_str())};
  os::write_all(file.get(), fmt::format("{}\n", text));
}

/// "fe80:0000:..."
std::string in_groups(wire::ByteView bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    text += fmt::format("{}{:02x}{:02x}", at == 0 ? "" : ":", bytes[at], bytes[at + 1]);
  }
  return text;
}

}  // namespace

void write_sysfs_tree(const fs::path& root, const engine::Engine& engine) {
  const fs::path verbs = root / "class/infiniband_verbs";
  write_line(verbs / "abi_version", "6");
  std::size_t index = 0;
  for (const auto& each : engine.devices()) {
    const engine::DeviceConfig& config = each->config();
    const fs::path node = verbs / fmt::format("uverbs{}", index++);
    write_line(node / "ibdev", config.name);
    write_line(node / "dev", "1:3");  // the shim opens /dev/null in its place

    std::array<std::uint8_t, 8> guid{};
    wire::Writer{guid.data()}.u64(config.guid());
    const fs::path device = root / "class/infiniband" / config.name;
    write_line(device / "node_type", "1: CA");
    write_line(device / "node_guid", in_groups(guid));
    write_line(device / "sys_image_guid", in_groups(guid));
    write_line(device / "board_id", "spindrift");
    const fs::path port = device / "ports/1";
    write_line(port / "pkeys/0", "0xffff");
    write_line(port / "gids/0", in_groups(config.address.bytes));
    write_line(port / "gid_attrs/types/0", "RoCE v2");
    write_line(port / "gid_attrs/ndevs/0", "lo");
  }
}

}  // namespace spindrift::control
