#include "provider/verbs/hooks.hpp"

#include <dlfcn.h>

#include <string_view>

#include "abi/requests.hpp"
#include "provider/shim/shim.hpp"
#include "provider/verbs/cm.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/interfaces.hpp"
#include "provider/verbs/libraries.hpp"

namespace spindrift::verbs {
namespace {

static_assert(std::string_view{shim::run_directory_variable} == abi::run_directory_variable &&
              std::string_view{shim::socket_name} == abi::socket_name);

int create_completion_channel(int command_fd) {
  int descriptor = -ENODEV;
  const int error = errno_of([&] {
    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    const auto found = process.contexts.find(command_fd);
    if (found == process.contexts.end()) return;
    reopen_if_inherited(found->second);
    descriptor = context_of(found->second).create_channel().release();
  });
  return error != 0 ? -error : descriptor;
}

int read_last_event(int descriptor, void* event, std::size_t size) {
  bool is_ours = false;
  const int error = errno_of([&] {
    Process& process = Process::get();
    const std::lock_guard lock{process.mutex};
    for (const auto& [command_fd, context] : process.contexts)
      is_ours = is_ours || context_of(context).read_last_event(
                               descriptor, {static_cast<std::byte*>(event), size});
  });
  return error != 0 || is_ours ? error : -1;
}

void on_immediate_exit() {
  if (abi::InProcessEngine* engine = Process::get().in_process) engine->on_immediate_exit();
}

constexpr shim::Hooks hooks{create_completion_channel, open_cm_channel,   execute_cm_command,
                            device_interfaces,         read_last_event,   on_immediate_exit,
                            register_with_libraries,   &PageWatch::active};

shim::SetHooks find_shim() {
  return reinterpret_cast<shim::SetHooks>(::dlsym(RTLD_DEFAULT, shim::set_hooks_symbol));
}

[[gnu::constructor]] void start_provider() {
  Process::get();  // now, while no thread can be forking in the middle of it
  register_with_libraries();
  if (const shim::SetHooks set_hooks = find_shim()) set_hooks(&hooks);
}

}  // namespace

bool has_shim() { return find_shim() != nullptr; }

}  // namespace spindrift::verbs
