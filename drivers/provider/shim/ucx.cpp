// Spindrift's defaults for UCX. Variables would overrule the user's own configuration files, and
// earlier releases would warn that they are unused.
#include "provider/shim/ucx.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string_view>

#include "provider/shim/hidden.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

/// Each later line, file and variable overrules these.
constexpr std::string_view ucx_defaults =
    // From 1.19 on, UCX wants a kernel route to each peer through the interface of its GID. A
    // tenant or a port that DPDK owns has none, and from 1.21 on every device is checked against
    // the first's interface.
    "UCX_IB_ROCE_REACHABILITY_MODE=all\n"
    // UCX shares a transfer among all that have a quarter of the best bandwidth, so part would go
    // round the device, in clear. Open MPI also hangs when it frees a window that has used TCP.
    // This is less than a quarter of the slowest rate that a device reports.
    "UCX_TCP_MAX_BW=40MBs\n";

/// UCX goes without a file that it cannot open.
bool append_file(int to, const char* path) {
  const int from = ::open(path, O_RDONLY | O_CLOEXEC);
  if (from < 0) return true;
  std::array<char, 512> block{};
  ssize_t size = 0;
  do {
    size = ::read(from, block.data(), block.size());
  } while (size > 0 && ::write(to, block.data(), size) == size);
  ::close(from);
  return size == 0;
}

}  // namespace

FILE* open_ucx_defaults(const char* path, const void* caller) {
  // A process may have several copies of UCX, and each reads all its files from one place.
  static constinit std::atomic<const void*> last_served{nullptr};
  if (path == nullptr || !std::string_view{path}.ends_with("/ucx.conf") || tree_root() == nullptr ||
      !is_in_library(caller, "libucs")) {
    return nullptr;
  }
  if (last_served.exchange(caller) == caller) return nullptr;
  const int file = ::memfd_create("ucx.conf", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  const bool is_written =
      ::write(file, ucx_defaults.data(), ucx_defaults.size()) == std::ssize(ucx_defaults) &&
      append_file(file, path) && ::lseek(file, 0, SEEK_SET) == 0;
  FILE* stream = is_written ? ::fdopen(file, "r") : nullptr;
  if (stream == nullptr) ::close(file);
  return stream;
}

}  // namespace spindrift::shim
