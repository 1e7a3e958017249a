// The two files in /proc through which the engine reaches a process that it may not reach by pid.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "os/descriptor.hpp"
#include "os/memory_map.hpp"

namespace spindrift::host {

/// Both are tied to one address space. Either may be missing.
struct ProcessFiles {
  os::Descriptor memory{};
  os::MemoryMap map{};

  /// Takes the files that a client has opened itself. Throws EINVAL if one is another file.
  static ProcessFiles given(os::Descriptor memory, os::Descriptor maps);

  /// Opens the files for a client that cannot, because it has no /proc or has changed its user. It
  /// might have run a more privileged program since it connected, so this gives none unless the
  /// address space has the client's own `arena` mapped at that address.
  static ProcessFiles open(pid_t process, const os::Descriptor& arena, std::uint64_t address);
};

}  // namespace spindrift::host
