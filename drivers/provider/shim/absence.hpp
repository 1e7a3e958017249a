// Without the engine's tree libibverbs lists nothing, and never loads the provider. So only the
// shim can say why.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "abi/absence.hpp"
#include "provider/shim/hidden.hpp"

namespace spindrift::shim {

/// Call it when a directory could not be opened. It speaks once, and only of the one that
/// libibverbs lists. It keeps errno.
[[gnu::noinline]] inline void explain_if_no_devices(const char* path) {
  static std::atomic<bool> has_spoken = false;
  const KeptErrno kept;
  const int error = errno;
  const char* root = std::getenv("SYSFS_PATH");
  if (root == nullptr || std::strncmp(path, root, std::strlen(root)) != 0 ||
      std::strcmp(path + std::strlen(root), "/class/infiniband_verbs") != 0) {
    return;
  }
  const char* last = std::strrchr(root, '/');
  const auto reason = abi::explain_absence({root, last != nullptr ? last : root}, error);
  if (reason.front() != '\0' && !has_spoken.exchange(true))
    std::fprintf(stderr, "spindrift: ibv_get_device_list: %s\n", reason.data());
}

}  // namespace spindrift::shim
