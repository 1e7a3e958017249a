#include "provider/verbs/libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/log.hpp"
#include "provider/verbs/errors.hpp"
#include "provider/verbs/known_versions.hpp"
#include "provider/verbs/private_abi.hpp"
#include "provider/verbs/process.hpp"
#include "provider/verbs/slots.hpp"

namespace spindrift::verbs {
namespace {

/// A copy is known by the symbol versions that it defines, which renaming leaves alone. To ask
/// every library through dlopen would run the constructors of those that have yet to start.
bool is_libibverbs(const dl_phdr_info& object) {
  ElfW(Addr) strings = 0;
  ElfW(Addr) versions = 0;
  for (const ElfW(Phdr) & segment : std::span{object.dlpi_phdr, object.dlpi_phnum}) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
      if (entry->d_tag == DT_VERDEF) versions = object.dlpi_addr + entry->d_un.d_ptr;
    }
  }
  // The loader has relocated this entry, unless the segment is read-only.
  if (strings < object.dlpi_addr) strings += object.dlpi_addr;
  while (versions != 0) {
    const auto& version = *reinterpret_cast<const ElfW(Verdef)*>(versions);
    const auto& named = *reinterpret_cast<const ElfW(Verdaux)*>(versions + version.vd_aux);
    const std::string_view name = reinterpret_cast<const char*>(strings + named.vda_name);
    if (name.starts_with("IBVERBS_PRIVATE_")) return true;
    versions = version.vd_next != 0 ? versions + version.vd_next : 0;
  }
  return false;
}

std::vector<std::string> loaded_copies() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
        if (!is_libibverbs(*object)) return 0;
        return errno_of([&] {
          static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        });
      },
      &paths);
  return paths;
}

/// The calls that such a copy makes to itself go to the other, whose layout may not be its own.
bool is_shadowed(void* handle) {
  const std::string name = register_driver_stem + std::to_string(version_of_two_layouts);
  const void* own = ::dlsym(handle, name.c_str());
  const void* first = own != nullptr ? ::dlsym(RTLD_DEFAULT, name.c_str()) : nullptr;
  return first != nullptr && first != own;
}

std::optional<Library> examine(void* handle) {
  const auto find = [&]<class Function>(Function*& function, const std::string& name) {
    function = reinterpret_cast<Function*>(::dlsym(handle, name.c_str()));
    return function != nullptr;
  };
  Functions functions;
  for (const int version : known_versions) {
    if (find(functions.register_driver, register_driver_stem + std::to_string(version))) break;
  }
  if (functions.register_driver == nullptr ||
      !find(functions.init_and_alloc_context, "_verbs_init_and_alloc_context") ||
      !find(functions.set_ops, "verbs_set_ops") ||
      !find(functions.uninit_context, "verbs_uninit_context") ||
      !find(functions.query_gid, "ibv_query_gid")) {
    return {};
  }
  const std::optional<Layout> layout = discover_layout(handle, functions);
  if (!layout) return {};
  return Library{device_operations(), functions, *layout};
}

/// Process::libraries_mutex guards it. It is never destroyed, as devices point into it.
struct Copies {
  std::set<std::string> met;
  std::list<Library> served;
};

Copies& copies() {
  static Copies* const all = std::make_unique<Copies>().release();
  return *all;
}

void register_with(const std::string& path) {
  std::unique_lock lock{Process::get().libraries_mutex};
  if (copies().met.contains(path)) return;
  // A library's constructor may list devices, so the loader's lock must come before ours.
  lock.unlock();
  // It is never closed, so that the copy stays what it was found to be.
  void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  const bool is_unsafe = is_shadowed(handle);
  const std::optional<Library> library = is_unsafe ? std::nullopt : examine(handle);
  lock.lock();
  if (!copies().met.insert(path).second) return;
  if (library) {
    library->functions.register_driver(&copies().served.emplace_back(*library).operations);
  } else if (is_unsafe) {
    os::log(path +
            " lists no device, since the symbols of another libibverbs of rdma-core 59 to 63 hide "
            "its own; load both with RTLD_LOCAL");
  } else {
    os::log((path.ends_with("/libibverbs.so.1") ? "this libibverbs" : path) +
            " is not supported, so no device is listed; expected " + known_releases);
  }
}

}  // namespace

void register_with_libraries() {
  errno_of([] {
    for (const std::string& path : loaded_copies()) register_with(path);
  });
}

}  // namespace spindrift::verbs
