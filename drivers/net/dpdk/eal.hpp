#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "base/non_movable.hpp"

namespace spindrift::dpdk {

std::size_t free_hugepage_megabytes();

/// Returns whether this DPDK is linked in, as it is in the bundle and in process. It then loads no
/// drivers, and has none for adapters.
bool is_private_copy();
inline constexpr const char* bundle_drivers =
    "the bundle has only DPDK's net_af_packet, net_af_xdp and net_ring";

/// DPDK's environment, with no files shared with other processes. It takes no device that is not
/// named. A process can have one, once. The calling thread keeps its affinity.
class Eal : NonMovable {
 public:
  struct Options {
    std::size_t megabytes;          // for packet buffers, if there are no hugepages
    std::filesystem::path scratch;  // DPDK insists on making a directory, and makes it here
    bool hugepages = false;
    bool telemetry = false;  // Its socket goes in the scratch directory.
    std::vector<std::string> devices{};
    /// The user's own EAL arguments replace our choice of CPUs, or of memory, where they make one.
    std::vector<std::string> arguments{};
  };

  explicit Eal(const Options& options);
  ~Eal();

  /// Returns the CPUs that the user's arguments name, in order.
  const std::vector<unsigned>& named_cpus() const { return named_cpus_; }
  static double cycles_per_second();

  /// Gives the calling thread its own cache in each pool, until it ends.
  static void adopt_thread();
  /// Lets the calling thread use the first thread's caches instead. Such threads must take turns.
  static void stand_in_for_first_thread();

 private:
  std::vector<unsigned> named_cpus_;
};

/// Throws with DPDK's own errno.
[[noreturn]] void fail(const std::string& what);
/// Throws if the result is a negative errno.
void check(int result, const std::string& what);

}  // namespace spindrift::dpdk
