#pragma once

#include <filesystem>

#include "engine/engine.hpp"

namespace spindrift::control {

/// Writes the files in which libibverbs, librdmacm and tools such as ibstat look for devices.
void write_sysfs_tree(const std::filesystem::path& root, const engine::Engine& engine);

}  // namespace spindrift::control
