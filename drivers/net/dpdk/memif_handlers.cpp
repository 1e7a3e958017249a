// Runs memif's interrupt handlers with the gates closed. DPDK has no hook for that, so the program
// defines the three functions by which the driver installs and removes them, and passes each call
// on. Other drivers' calls go through unchanged. Only the shared DPDK has memif.
#include <dlfcn.h>
#include <rte_interrupts.h>

#include <map>
#include <string_view>

#include "net/dpdk/interrupt_thread.hpp"
#include "net/dpdk/memif_gate.hpp"

namespace spindrift::dpdk {
namespace {

std::mutex handlers_mutex;
/// The key is a handler's argument, which is a listening socket or a connection.
std::map<void*, rte_intr_callback_fn> handlers;

bool belongs_to_memif(rte_intr_callback_fn handler) {
  Dl_info found{};
  return ::dladdr(reinterpret_cast<void*>(handler), &found) != 0 &&
         std::string_view{found.dli_fname}.find("librte_net_memif") != std::string_view::npos;
}

rte_intr_callback_fn handler_for(void* argument) {
  const std::lock_guard lock{handlers_mutex};
  const auto found = handlers.find(argument);
  return found != handlers.end() ? found->second : nullptr;
}

void handle_between_bursts(void* argument) {
  const MemifGate::Closure closure;
  if (const rte_intr_callback_fn handler = handler_for(argument)) handler(argument);
}

// These two return the handler that DPDK knows.
rte_intr_callback_fn wrap(rte_intr_callback_fn handler, void* argument) {
  if (!belongs_to_memif(handler)) return handler;
  note_memif_handlers();
  const std::lock_guard lock{handlers_mutex};
  handlers[argument] = handler;
  return handle_between_bursts;
}

rte_intr_callback_fn forget(rte_intr_callback_fn handler, void* argument) {
  if (!belongs_to_memif(handler)) return handler;
  const std::lock_guard lock{handlers_mutex};
  handlers.erase(argument);
  return handle_between_bursts;
}

template <class Function>
Function* in_dpdk(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace
}  // namespace spindrift::dpdk

// The parameters have the names that DPDK's header gives them.
[[gnu::visibility("default")]] int rte_intr_callback_register(const rte_intr_handle* intr_handle,
                                                              rte_intr_callback_fn cb,
                                                              void* cb_arg) {
  using namespace spindrift::dpdk;
  return in_dpdk<decltype(rte_intr_callback_register)>(__func__)(intr_handle, wrap(cb, cb_arg),
                                                                 cb_arg);
}

[[gnu::visibility("default")]] int rte_intr_callback_unregister(const rte_intr_handle* intr_handle,
                                                                rte_intr_callback_fn cb,
                                                                void* cb_arg) {
  using namespace spindrift::dpdk;
  return in_dpdk<decltype(rte_intr_callback_unregister)>(__func__)(intr_handle, forget(cb, cb_arg),
                                                                   cb_arg);
}

[[gnu::visibility("default")]] int rte_intr_callback_unregister_pending(
    const rte_intr_handle* intr_handle, rte_intr_callback_fn cb_fn, void* cb_arg,
    rte_intr_unregister_callback_fn ucb_fn) {
  using namespace spindrift::dpdk;
  return in_dpdk<decltype(rte_intr_callback_unregister_pending)>(__func__)(
      intr_handle, forget(cb_fn, cb_arg), cb_arg, ucb_fn);
}
