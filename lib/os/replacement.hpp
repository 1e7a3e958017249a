#pragma once

#include "os/descriptor.hpp"

namespace spindrift::os {

/// Makes a descriptor stand for another file. It keeps its flags and, where /proc tells of them,
/// its places in this process's epoll sets.
void replace_file(int descriptor, const Descriptor& file);

}  // namespace spindrift::os
