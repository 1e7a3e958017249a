#include "provider/verbs/private_abi.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

#include "provider/verbs/context.hpp"
#include "provider/verbs/errors.hpp"
#include "provider/verbs/hooks.hpp"
#include "provider/verbs/known_versions.hpp"
#include "provider/verbs/slots.hpp"

namespace spindrift::verbs {
namespace {

/// Their symbol versions change with the interface's, so they cannot be linked against.
struct PrivateFunctions {
  void (*register_driver)(const DeviceOperations*) = nullptr;
  void* (*init_and_alloc_context)(ibv_device*, int, std::size_t, void*, std::uint32_t) = nullptr;
  void (*set_ops)(void* block, const Slots*) = nullptr;
  void (*uninit_context)(void* block) = nullptr;
};

PrivateFunctions libibverbs;
Layout layout;

/// libibverbs' part of a context grows at the front, and ends with the ibv_context.
constexpr std::size_t block_size = 4096;

/// Our part follows.
struct ContextTail {
  ibv_context exposed;
  void* block;
  std::atomic<Context*> context;
};

ContextTail& tail_of(ibv_context* context) { return *reinterpret_cast<ContextTail*>(context); }

/// The word before the ibv_context is the size of all up to its end.
ibv_context* find_context(void* block, const ibv_device* device) {
  auto* words = static_cast<std::uintptr_t*>(block);
  for (std::size_t at = 1; at * sizeof *words + sizeof(ContextTail) <= block_size; ++at) {
    if (words[at] == reinterpret_cast<std::uintptr_t>(device) &&
        words[at - 1] == at * sizeof *words + sizeof(ibv_context)) {
      return reinterpret_cast<ibv_context*>(&words[at]);
    }
  }
  return nullptr;
}

void* open_context(ibv_device* device, int command_fd, void* /*private_data*/) {
  ibv_context* exposed = allocate_context(device, command_fd, layout.slots);
  if (exposed == nullptr) return nullptr;
  const int error = errno_of("ibv_open_device", [&] {
    const std::lock_guard lock{Process::get().mutex};
    tail_of(exposed).context = std::make_unique<Context>(*exposed).release();
    Process::get().contexts[command_fd] = exposed;
  });
  if (error == 0) return block_of(exposed);
  free_context(exposed);
  errno = error;
  return nullptr;
}

constexpr DeviceOperations device_operations{
    // Every device in the tree that SYSFS_PATH names is the engine's.
    .match_device = [](void* /*sysfs_device*/) { return Context::is_configured(); },
    .alloc_context = open_context,
    .alloc_device = [](void* /*sysfs_device*/) { return std::calloc(1, sizeof(DeviceFields)); },
    .free_device = std::free};

bool find_private_functions() {
  void* handle = ::dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto find = [&]<class Function>(Function*& function, const std::string& name) {
    function = reinterpret_cast<Function*>(::dlsym(handle, name.c_str()));
    return function != nullptr;
  };
  if (handle == nullptr) return false;
  for (const int version : known_versions) {
    if (find(libibverbs.register_driver, register_driver_stem + std::to_string(version))) break;
  }
  return libibverbs.register_driver != nullptr &&
         find(libibverbs.init_and_alloc_context, "_verbs_init_and_alloc_context") &&
         find(libibverbs.set_ops, "verbs_set_ops") &&
         find(libibverbs.uninit_context, "verbs_uninit_context");
}

[[gnu::constructor]] void register_provider() {
  const auto found = find_private_functions() ? discover_layout() : std::nullopt;
  if (!found) {
    std::fprintf(
        stderr,
        "spindrift: this libibverbs is not supported, so no device is listed; expected %s\n",
        known_releases);
    return;
  }
  layout = *found;
  install_hooks();
  libibverbs.register_driver(&device_operations);
}

}  // namespace

ibv_context* allocate_context(ibv_device* device, int command_fd, const Slots& slots) {
  void* block = libibverbs.init_and_alloc_context(device, command_fd, block_size, nullptr, 0);
  if (block == nullptr) return nullptr;
  ibv_context* context = find_context(block, device);
  if (context == nullptr) {
    libibverbs.uninit_context(block);
    std::free(block);
    return nullptr;
  }
  tail_of(context).block = block;
  libibverbs.set_ops(block, &slots);
  return context;
}

void* block_of(ibv_context* context) { return tail_of(context).block; }

void free_context(ibv_context* context) {
  void* block = block_of(context);
  errno_of([&] {
    if (tail_of(context).context == nullptr) return;
    std::unique_lock lock{Process::get().mutex};
    Process::get().contexts.erase(context->cmd_fd);
    lock.unlock();
    std::default_delete<Context>{}(tail_of(context).context);
  });
  libibverbs.uninit_context(block);
  std::free(block);
}

Context& context_of(ibv_context* context) { return *tail_of(context).context; }

void reopen_if_lost(ibv_context* context) {
  Context& old = context_of(context);
  if (old.is_inherited() || !old.has_lost_engine({})) return;
  auto fresh = std::make_unique<Context>(*context);
  fresh->succeed(std::unique_ptr<Context>{&old});
  tail_of(context).context = fresh.release();
}

bool has_batch_atomic_write() {
  return layout.extended_qp_flag > offsetof(ibv_qp_ex, wr_atomic_write);
}

void mark_as_extended(ibv_qp_ex& qp) {
  std::memcpy(reinterpret_cast<std::byte*>(&qp) + layout.extended_qp_flag, &extended_qp_bit,
              sizeof extended_qp_bit);
}

}  // namespace spindrift::verbs
