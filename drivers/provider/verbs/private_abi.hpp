// libibverbs' private interface to providers. No package ships its header, and it changes between
// releases, so what can move is found at run time. Nothing outside these files, libraries.cpp
// and slots.cpp depends on it.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace spindrift::verbs {

class Context;

/// A public verbs structure as handed to the application, and the object behind it.
template <class Public, class Object>
struct Exposed {
  explicit Exposed(Object& behind) : object(&behind) {}

  /// From a pointer to the structure, or to what it starts with.
  static Exposed& at(void* exposed) { return *static_cast<Exposed*>(exposed); }
  static Object& behind(void* exposed) { return *at(exposed).object; }

  Public fields{};
  /// libibverbs keeps private fields after the public ones, and zero means "ordinary" in all.
  std::array<std::byte, 512> room{};
  Object* object;
};

/// libibverbs looks at a region's access flags, to know whether it had to be hidden from fork.
struct RegionFields {
  ibv_mr region;
  int type;
  int access;
};

struct DeviceOperations {
  const char* name = "spindrift";
  std::uint32_t min_kernel_abi = 0;
  std::uint32_t greatest_kernel_abi = ~0U;
  const void* match_table = nullptr;
  const void* static_providers = nullptr;
  bool (*match_device)(void* sysfs_device) = nullptr;
  void* (*alloc_context)(ibv_device* device, int command_fd, void* private_data) = nullptr;
  void* import_context = nullptr;
  void* (*alloc_device)(void* sysfs_device) = nullptr;
  void (*free_device)(void* device) = nullptr;
};

/// libibverbs fills it in, and keeps more fields of its own after these.
struct DeviceFields {
  ibv_device device;
  const DeviceOperations* operations;
  std::array<std::byte, 1024> room;
};

/// A context's operations. libibverbs reads as many as it has.
using Slots = std::array<void*, 256>;

/// What differs between releases.
struct Layout {
  Slots slots{};
  std::size_t extended_qp_flag = 0;  // the offset of a word behind ibv_qp_ex
};
inline constexpr std::uint32_t extended_qp_bit = 2;

/// What the provider calls in libibverbs. The symbol versions of all but the last change with the
/// interface's.
struct Functions {
  void (*register_driver)(const DeviceOperations*) = nullptr;
  void* (*init_and_alloc_context)(ibv_device*, int, std::size_t, void*, std::uint32_t) = nullptr;
  void (*set_ops)(void* block, const Slots*) = nullptr;
  void (*uninit_context)(void* block) = nullptr;
  decltype(::ibv_query_gid)* query_gid = nullptr;
};

/// One copy of libibverbs. Each device points to the operations of the copy that has listed it.
struct Library {
  DeviceOperations operations;
  Functions functions;
  Layout layout;
};

DeviceOperations device_operations();

/// A context with these operations, or none. It owns `command_fd` either way.
ibv_context* allocate_context(ibv_device* device, int command_fd, const Slots& slots);
/// What alloc_context must return for it.
void* block_of(ibv_context* context);
void free_context(ibv_context* context);
Context& context_of(ibv_context* context);
/// Opens the device on the present engine, for new objects. The process must be locked.
void reopen_if_lost(ibv_context* context);
/// Opens the device for a forked child, whose librdmacm has only its parent's contexts. The process
/// must be locked.
void reopen_if_inherited(ibv_context* context);
/// Returns the context that new objects are made on. The process must not be locked.
Context& own_context_of(ibv_context* context);

/// Releases before 44 have no room for it in ibv_qp_ex.
bool has_batch_atomic_write(const ibv_context& context);
/// Makes ibv_qp_to_qp_ex accept it. Call this last: in early releases the flag lies where later
/// ones have operations.
void mark_as_extended(ibv_qp_ex& qp);

}  // namespace spindrift::verbs
