// Output files that options name are checked first and opened last, so that a mistake in the
// command line destroys none. An empty path means no file.
#pragma once

#include <filesystem>

#include "os/descriptor.hpp"

namespace spindrift::launch {

/// Throws UsageError.
void check_output(const char* option, const std::filesystem::path& path);
os::Descriptor open_output(const std::filesystem::path& path);

}  // namespace spindrift::launch
