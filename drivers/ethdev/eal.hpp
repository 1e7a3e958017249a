#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/pinned.hpp"

namespace spindrift::ethdev {

/// DPDK's environment with no privilege: no hugepages, no PCI devices, no files shared with other
/// processes. A process can have one, once. The calling thread keeps its affinity.
class Eal : Pinned {
 public:
  /// DPDK insists on making a directory, and makes it in `scratch`.
  Eal(std::size_t megabytes, const std::filesystem::path& scratch);
  ~Eal();
};

/// Throws with DPDK's own errno.
[[noreturn]] void fail(const std::string& what);

}  // namespace spindrift::ethdev
