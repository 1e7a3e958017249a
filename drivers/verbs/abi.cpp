#include "verbs/abi.hpp"

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "verbs/context.hpp"
#include "verbs/errors.hpp"

namespace {

struct DeviceOperations {
  const char* name;
  std::uint32_t least_kernel_abi;
  std::uint32_t greatest_kernel_abi;
  const void* match_table;
  const void* static_providers;
  bool (*match_device)(void* sysfs_device);
  verbs_context* (*alloc_context)(ibv_device* device, int command_fd, void* private_data);
  void* import_context;
  void* (*alloc_device)(void* sysfs_device);
  void (*free_device)(void* device);
};

/// A context's operations, in alphabetical order of their names.
using Slots = std::array<void*, 76>;

}  // namespace

extern "C" {
void verbs_register_driver_34(const DeviceOperations* operations);
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): libibverbs' name
void* _verbs_init_and_alloc_context(ibv_device* device, int command_fd, std::size_t size,
                                    verbs_context* offset, std::uint32_t driver_id);
void verbs_set_ops(verbs_context* context, const Slots* slots);
void verbs_uninit_context(verbs_context* context);
}

namespace spindrift::verbs {
namespace {

/// libibverbs allocates this. Its own part ends with the ibv_context.
struct ContextBlock {
  verbs_context verbs;
  Context* context;
};

ContextBlock* block_of(ibv_context* context) {
  return reinterpret_cast<ContextBlock*>(verbs_get_ctx(context));
}

void free_context(ibv_context* context) {
  ContextBlock* block = block_of(context);
  std::default_delete<Context>{}(block->context);
  verbs_uninit_context(&block->verbs);
  std::free(block);
}

Slots make_slots() {
  const Operations& ours = operations();
  Slots slots{};
  const auto put = [&](std::size_t slot, auto* function) {
    slots[slot] = reinterpret_cast<void*>(function);
  };
  put(5, ours.alloc_pd);
  put(15, ours.create_cq);
  put(19, ours.create_qp);
  put(26, ours.dealloc_pd);
  put(28, ours.dereg_mr);
  put(31, ours.destroy_cq);
  put(34, ours.destroy_qp);
  put(39, free_context);
  put(47, ours.modify_qp);
  put(53, ours.poll_cq);
  put(54, ours.post_recv);
  put(55, ours.post_send);
  put(58, ours.query_device);
  put(60, ours.query_port);
  put(61, ours.query_qp);
  put(68, ours.reg_mr);
  put(69, ours.req_notify_cq);
  return slots;
}

verbs_context* alloc_context(ibv_device* device, int command_fd, void* /*private_data*/) {
  auto* block = static_cast<ContextBlock*>(
      _verbs_init_and_alloc_context(device, command_fd, sizeof(ContextBlock), nullptr, 0));
  if (block == nullptr) return nullptr;
  ibv_context& exposed = block->verbs.context;
  const int error =
      errno_of([&] { block->context = std::make_unique<Context>(exposed).release(); });
  if (error != 0) {
    free_context(&exposed);
    errno = error;
    return nullptr;
  }
  const Slots slots = make_slots();
  verbs_set_ops(&block->verbs, &slots);
  return &block->verbs;
}

/// Every device in the tree that SYSFS_PATH names is the engine's.
bool match_device(void* /*sysfs_device*/) { return Context::is_configured(); }

/// libibverbs fills it in, and keeps fields of its own after the public ones.
void* alloc_device(void* /*sysfs_device*/) { return std::calloc(1, sizeof(ibv_device) + 1024); }

constexpr DeviceOperations device_operations{.name = "spindrift",
                                             .least_kernel_abi = 0,
                                             .greatest_kernel_abi = ~0U,
                                             .match_table = nullptr,
                                             .static_providers = nullptr,
                                             .match_device = match_device,
                                             .alloc_context = alloc_context,
                                             .import_context = nullptr,
                                             .alloc_device = alloc_device,
                                             .free_device = std::free};

[[gnu::constructor]] void register_provider() { verbs_register_driver_34(&device_operations); }

}  // namespace

Context& context_of(ibv_context* context) { return *block_of(context)->context; }

}  // namespace spindrift::verbs
