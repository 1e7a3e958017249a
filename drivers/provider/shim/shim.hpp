// How the provider finds the shim, which is preloaded and so cannot be linked against.
#pragma once

#include <ifaddrs.h>

#include <atomic>
#include <cstddef>

#include "provider/shim/page_watcher.hpp"

namespace spindrift::shim {

/// What the shim leaves to the provider. librdmacm and libfabric both list the verbs devices, and
/// so load the provider, before they need any of it.
struct Hooks {
  /// These two return a descriptor, or a negated errno. The first answers ibv_create_comp_channel,
  /// which has no provider operation, and gives -ENODEV if `command_fd` is not the provider's.
  int (*create_completion_channel)(int command_fd);
  int (*open_cm_channel)();
  /// Returns an errno. It does not wait for an event. `channel` is the application's `descriptor`,
  /// or a copy of it. ESTALE means that the descriptor now stands for another socket.
  int (*execute_cm_command)(int channel, int descriptor, const void* command, std::size_t size);
  /// A lasting list with an entry, under the device's name, for each address that is on `lo`.
  ifaddrs* (*device_interfaces)();
  /// For a read that has found the end. Gives 0 with an event, an errno, or -1 if the descriptor is
  /// not the provider's.
  int (*read_last_event)(int descriptor, void* event, std::size_t size);
  /// Also from a signal handler, or the child of a vfork.
  void (*on_immediate_exit)();
  /// Some copy of libibverbs may be about to list the devices.
  void (*on_listing)();
  /// Null while no context has registered memory.
  const std::atomic<PageWatcher*>* page_watcher;
};

/// With these, AddressSanitizer starts behind the shim.
inline constexpr const char* asan_options = "verify_asan_link_order=0";

/// As in abi/requests.hpp, which needs more than libc.
inline constexpr const char* run_directory_variable = "SPINDRIFT_RUN_DIR";
inline constexpr const char* socket_name = "control";

using SetHooks = void (*)(const Hooks*);
inline constexpr const char* set_hooks_symbol = "spindrift_shim_set_hooks";

}  // namespace spindrift::shim
