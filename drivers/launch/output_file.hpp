// Files that options name. They are checked first and opened last, so that a mistake costs none.
// An empty path is no file.
#pragma once

#include <filesystem>

#include "os/descriptor.hpp"

namespace spindrift::launch {

/// Throws UsageError.
void check_output(const char* option, const std::filesystem::path& path);
os::Descriptor open_output(const std::filesystem::path& path);

}  // namespace spindrift::launch
