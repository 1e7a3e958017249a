#include "provider/verbs/private_abi.hpp"

#include <cstdlib>
#include <cstring>
#include <memory>

#include "provider/verbs/context.hpp"
#include "provider/verbs/errors.hpp"

namespace spindrift::verbs {
namespace {

const Library& library_of(const ibv_device* device) {
  return *reinterpret_cast<const Library*>(
      reinterpret_cast<const DeviceFields*>(device)->operations);
}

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

void reopen(ibv_context* context) {
  auto fresh = std::make_unique<Context>(*context);
  fresh->succeed(std::unique_ptr<Context>{tail_of(context).context});
  tail_of(context).context = fresh.release();
}

void* open_context(ibv_device* device, int command_fd, void* /*private_data*/) {
  ibv_context* exposed = allocate_context(device, command_fd, library_of(device).layout.slots);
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

}  // namespace

DeviceOperations device_operations() {
  return {
      // Every device in the tree that SYSFS_PATH names is the engine's.
      .match_device = [](void* /*sysfs_device*/) { return Context::is_configured(); },
      .alloc_context = open_context,
      .alloc_device = [](void* /*sysfs_device*/) { return std::calloc(1, sizeof(DeviceFields)); },
      .free_device = std::free};
}

ibv_context* allocate_context(ibv_device* device, int command_fd, const Slots& slots) {
  const Functions& libibverbs = library_of(device).functions;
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
  const Functions& libibverbs = library_of(context->device).functions;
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
  if (!old.is_inherited() && old.has_lost_engine({})) reopen(context);
}

void reopen_if_inherited(ibv_context* context) {
  if (context_of(context).is_inherited()) reopen(context);
}

Context& own_context_of(ibv_context* context) {
  if (context_of(context).is_inherited()) {
    const std::lock_guard lock{Process::get().mutex};
    reopen_if_inherited(context);
  }
  return context_of(context);
}

bool has_batch_atomic_write(const ibv_context& context) {
  return library_of(context.device).layout.extended_qp_flag > offsetof(ibv_qp_ex, wr_atomic_write);
}

void mark_as_extended(ibv_qp_ex& qp) {
  const Layout& layout = library_of(qp.qp_base.context->device).layout;
  std::memcpy(reinterpret_cast<std::byte*>(&qp) + layout.extended_qp_flag, &extended_qp_bit,
              sizeof extended_qp_bit);
}

}  // namespace spindrift::verbs

// The provider is linked against no libibverbs, since a process may have several, under any names.
// So its own calls of this come here, and go to the copy that the context belongs to.
int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return spindrift::verbs::library_of(context->device)
      .functions.query_gid(context, port_num, index, gid);
}
