#pragma once

#include <filesystem>

#include "engine/engine.hpp"

namespace spindrift::monitor {

/// Writes the files in which libibverbs, librdmacm and tools such as ibstat look for devices.
/// This one has those that are no tenant's.
void write_sysfs_tree(const std::filesystem::path& root, const engine::Engine& engine);
void write_sysfs_tree(const std::filesystem::path& root,
                      std::span<const engine::Device* const> devices);
/// Brings the state and the addresses of a device's port up to date. No file is ever seen half
/// written.
void update_sysfs_port(const std::filesystem::path& root, const engine::Device& device);
/// Replaces one of the files under `ports/1`. Each thread that does so has a draft of its own.
void replace_port_file(const std::filesystem::path& root, const std::string& device,
                       const std::filesystem::path& file, std::string_view text);

}  // namespace spindrift::monitor
