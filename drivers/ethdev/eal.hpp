#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "base/pinned.hpp"

namespace spindrift::ethdev {

enum class Bus { none, pci, auxiliary, virtual_device };

/// Of DPDK's name for a device, which may be followed by a comma and its driver's arguments.
Bus bus_of(const std::string& device);
/// How much memory the hugepages that nobody uses would give.
std::size_t free_hugepage_megabytes();

/// DPDK's environment, with no files shared with other processes. It takes no device that is not
/// named. A process can have one, once. The calling thread keeps its affinity.
class Eal : Pinned {
 public:
  struct Options {
    std::size_t megabytes;          // for packet buffers
    std::filesystem::path scratch;  // DPDK insists on making a directory, and makes it here
    bool hugepages = false;
    std::vector<std::string> devices{};
  };

  explicit Eal(const Options& options);
  ~Eal();

  /// Gives the calling thread its own cache in each pool.
  static void adopt_thread();
  /// Lets the calling thread use the first thread's caches instead. Such threads must take turns.
  static void stand_in_for_first_thread();
};

/// Throws with DPDK's own errno.
[[noreturn]] void fail(const std::string& what);
/// Throws if the result is a negative errno.
void check(int result, const std::string& what);

}  // namespace spindrift::ethdev
