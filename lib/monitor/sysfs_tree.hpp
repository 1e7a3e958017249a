#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "abi/mailbox.hpp"
#include "engine/engine.hpp"

namespace spindrift::monitor {

/// What the sysfs tree says of a device.
struct SysfsDevice {
  SysfsDevice(const engine::Device& device);
  /// Describes the device that an engine will make of this.
  explicit SysfsDevice(const engine::DeviceConfig& config);
  /// Describes a card's tenant to its host. The name must be fit for a path.
  explicit SysfsDevice(const abi::mailbox::Description& description);

  std::string name;
  std::uint64_t guid;
  bool is_tenant;
  std::string interface {};
  bool is_up = false;
  BitRate rate{0};
  std::array<std::optional<net::Gid>, abi::gid_table_size> gids{};

 private:
  void set_link(const engine::DeviceLink& link);
};

/// Writes the files in which libibverbs, librdmacm and tools such as ibstat look for devices.
void write_sysfs_tree(const std::filesystem::path& root, const std::vector<SysfsDevice>& devices);
/// This one lists the engine's devices that are no tenant's.
void write_sysfs_tree(const std::filesystem::path& root, const engine::Engine& engine);

/// Brings the state and the addresses of a device's port up to date. No file is ever seen half
/// written.
void update_sysfs_port(const std::filesystem::path& root, const SysfsDevice& device);

/// Replaces one of the files under `ports/1`. Each thread that does so has a draft of its own.
void replace_port_file(const std::filesystem::path& root, const std::string& device,
                       const std::filesystem::path& file, std::string_view text);

}  // namespace spindrift::monitor
