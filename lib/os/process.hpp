#pragma once

#include <sys/types.h>

#include <vector>

namespace spindrift::os {

/// The process, its parent, and so on, as far as /proc tells.
std::vector<pid_t> lineage_of(pid_t process);

}  // namespace spindrift::os
