// Where files can be made that need not last.
#pragma once

#include <filesystem>

namespace spindrift::os {

/// Returns /tmp, or /dev/shm if only that can be written, as in a read-only container. It does not
/// depend on the environment, so all of a user's commands agree on it.
std::filesystem::path common_temporary_directory();
/// Returns TMPDIR if that can be written, and otherwise the common one.
std::filesystem::path temporary_directory();

}  // namespace spindrift::os
