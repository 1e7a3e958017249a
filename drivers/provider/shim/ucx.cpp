// Spindrift's defaults for UCX. Variables would overrule the user's own configuration files, and
// earlier releases would warn that they are unused.
#include "provider/shim/ucx.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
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

/// All the peers of a device on loopback are on its host, so with shared memory it would be idle.
constexpr std::string_view loopback_defaults = "UCX_TLS=^sm\n";

/// That is so in a lab, and under `run` with no interface.
bool are_devices_on_loopback() {
  constexpr std::string_view loopback_gid = "0000:0000:0000:0000:0000:ffff:7f";
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/class/infiniband/spindrift0/ports/1/gids/0",
                tree_root());
  const int file = ::open(path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::array<char, loopback_gid.size()> start{};
  const bool is_read = ::read(file, start.data(), start.size()) == std::ssize(start);
  ::close(file);
  return is_read && std::string_view{start.data(), start.size()} == loopback_gid;
}

bool append_text(int to, std::string_view text) {
  return ::write(to, text.data(), text.size()) == std::ssize(text);
}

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
  const bool is_written = append_text(file, ucx_defaults) &&
                          (!are_devices_on_loopback() || append_text(file, loopback_defaults)) &&
                          append_file(file, path) && ::lseek(file, 0, SEEK_SET) == 0;
  FILE* stream = is_written ? ::fdopen(file, "r") : nullptr;
  if (stream == nullptr) ::close(file);
  return stream;
}

}  // namespace spindrift::shim
