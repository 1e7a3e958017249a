#include "diagnostics/rdma_core.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "config/syntax.hpp"
#include "provider/verbs/known_versions.hpp"

namespace spindrift::diagnostics {
namespace {

/// libibverbs.so.1.14.44.0 is of rdma-core 44.0.
std::string release_of(void* libibverbs) {
  const link_map* loaded = nullptr;
  ::dlinfo(libibverbs, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  const std::filesystem::path path = std::filesystem::canonical(loaded->l_name);
  const std::vector<std::string> parts = config::items_of(path.filename().string(), '.');
  return parts.size() == 6 ? fmt::format("release {}.{}", parts[4], parts[5]) : path.string();
}

}  // namespace

std::optional<RdmaCore> find_rdma_core() {
  void* libibverbs = ::dlopen("libibverbs.so.1", RTLD_LAZY);
  if (libibverbs == nullptr) return {};
  const bool is_known = std::ranges::any_of(verbs::known_versions, [&](int version) {
    return ::dlsym(libibverbs, (verbs::register_driver_stem + std::to_string(version)).c_str()) !=
           nullptr;
  });
  return RdmaCore{release_of(libibverbs), is_known};
}

}  // namespace spindrift::diagnostics
