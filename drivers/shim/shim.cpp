// Preloaded into applications, to stand in for the little that libibverbs asks of the kernel.
// It is in every process of a command, so it allocates nothing, needs only libc, and passes
// everything else straight on.
#include "shim/shim.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstring>

namespace {

std::atomic<spindrift::shim::ChannelFactory> channel_factory;

/// The function that a hook hides. Constant-initialised, as hooks can run before constructors do.
template <class Function>
class Hidden {
 public:
  constexpr explicit Hidden(const char* name) noexcept : name_(name) {}

  Function* get() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) {
      function = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name_));
      function_.store(function, std::memory_order_relaxed);
    }
    return function;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

using Open = int(const char*, int, ...);
constinit Hidden<Open> real_open{"open"};
constinit Hidden<Open> real_open64{"open64"};
constinit Hidden<int(const char*, void*)> real_stat{"stat"};
constinit Hidden<int(const char*, void*)> real_stat64{"stat64"};
constinit Hidden<int(int, int, int)> real_socket{"socket"};
constinit Hidden<ssize_t(int, const void*, std::size_t)> real_write{"write"};

/// Signal handlers call these, and may not call dlsym.
[[gnu::constructor]] void find_hidden_functions() {
  real_open.get();
  real_open64.get();
  real_stat.get();
  real_stat64.get();
  real_socket.get();
  real_write.get();
}

/// libibverbs wants a character device. This one refuses every ioctl with ENOTTY, the one errno
/// that sends GID queries to the sysfs tree.
const char* redirect(const char* path) {
  static constexpr char device_node[] = "/dev/infiniband/uverbs";  // NOLINT(*-avoid-c-arrays)
  const bool is_node =
      path != nullptr && std::strncmp(path, device_node, sizeof device_node - 1) == 0;
  return is_node ? "/dev/null" : path;
}

int open_redirected(Open* real, const char* path, int flags, va_list rest) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return real(redirect(path), flags, has_mode ? va_arg(rest, mode_t) : 0);
}

/// What libibverbs writes to the command descriptor to ask for a completion channel.
struct ChannelCommand {
  ib_uverbs_cmd_hdr header;
  ib_uverbs_create_comp_channel body;
};

/// Returns 0, or an errno; ENODEV if the write is something else.
int create_channel(int descriptor, const void* data, std::size_t size) {
  const auto factory = channel_factory.load();
  if (size != sizeof(ChannelCommand) || factory == nullptr || data == nullptr) return ENODEV;
  ChannelCommand command{};
  std::memcpy(&command, data, size);
  if (command.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL ||
      command.header.in_words != size / 4 ||
      command.header.out_words != sizeof(ib_uverbs_create_comp_channel_resp) / 4) {
    return ENODEV;
  }
  const int channel = factory(descriptor);
  if (channel < 0) return -channel;
  reinterpret_cast<ib_uverbs_create_comp_channel_resp*>(command.body.response)->fd = channel;
  return 0;
}

}  // namespace

// The hooks have names of their own here, because libc's headers rename and wrap the real ones.
#pragma GCC visibility push(default)
extern "C" {

void spindrift_shim_set_channel_factory(spindrift::shim::ChannelFactory factory) {
  channel_factory.store(factory);
}

int hook_open(const char* path, int flags, ...) __asm__("open");
int hook_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result = open_redirected(real_open.get(), path, flags, rest);
  va_end(rest);
  return result;
}

int hook_open64(const char* path, int flags, ...) __asm__("open64");
int hook_open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result = open_redirected(real_open64.get(), path, flags, rest);
  va_end(rest);
  return result;
}

int hook_stat(const char* path, void* status) __asm__("stat");
int hook_stat(const char* path, void* status) { return real_stat.get()(redirect(path), status); }

int hook_stat64(const char* path, void* status) __asm__("stat64");
int hook_stat64(const char* path, void* status) {
  return real_stat64.get()(redirect(path), status);
}

/// Where the kernel has ib_core, RDMA netlink answers and libibverbs never reads the sysfs tree.
int hook_socket(int domain, int type, int protocol) __asm__("socket");
int hook_socket(int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) {
    return real_socket.get()(domain, type, protocol);
  }
  errno = EPROTONOSUPPORT;
  return -1;
}

ssize_t hook_write(int descriptor, const void* data, std::size_t size) __asm__("write");
ssize_t hook_write(int descriptor, const void* data, std::size_t size) {
  const int error = create_channel(descriptor, data, size);
  if (error == ENODEV) return real_write.get()(descriptor, data, size);
  if (error == 0) return static_cast<ssize_t>(size);
  errno = error;
  return -1;
}

}  // extern "C"
#pragma GCC visibility pop
