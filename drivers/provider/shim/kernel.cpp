// Stands in for the little that libibverbs and librdmacm ask of the kernel, apart from finding
// devices.
#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <optional>

#include "abi/cm_abi.hpp"
#include "provider/shim/hidden.hpp"
#include "provider/shim/netlink.hpp"

namespace spindrift::shim {
namespace {

std::atomic<const Hooks*> installed_hooks;

static_assert(sizeof(struct stat) == sizeof(struct stat64), "one hook serves for both");

/// Not through fstat, which is disguised.
bool is_cm_channel(int descriptor) {
  struct stat status {};
  return ::syscall(SYS_fstat, descriptor, &status) == 0 && status.st_mode == abi::cm_channel_mode;
}

/// The provider takes locks, which a signal handler's read must not come to.
bool may_be_of_events(int descriptor, std::size_t size) {
  if (size != sizeof(ib_uverbs_comp_event_desc) && size != sizeof(ib_uverbs_async_event_desc))
    return false;
  const KeptErrno kept;
  int type = 0;
  socklen_t length = sizeof type;
  ::getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &length);
  return type == SOCK_SEQPACKET;
}

/// What libibverbs writes to the command descriptor to ask for a completion channel.
struct ChannelCommand {
  ib_uverbs_cmd_hdr header;
  ib_uverbs_create_comp_channel body;
};

int await_event(const Hooks& provider, int channel, int descriptor, const void* command,
                std::size_t size) {
  for (;;) {
    // Waiting in recv gives what the kernel's own wait does: O_NONBLOCK, SA_RESTART, cancellation.
    char byte = 0;
    if (::recv(channel, &byte, 1, MSG_PEEK) < 0) return errno;
    const int error = provider.execute_cm_command(channel, descriptor, command, size);
    if (error != EAGAIN) return error;  // or another thread came first
  }
}

/// As in the kernel, a call that has begun goes on even if another thread closes the descriptor.
int await_event_on_a_copy(const Hooks& provider, int descriptor, const void* command,
                          std::size_t size) {
  int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return await_event(provider, descriptor, descriptor, command, size);
  int error = 0;
  pthread_cleanup_push([](void* held) { ::close(*static_cast<int*>(held)); }, &copy);
  error = await_event(provider, copy, descriptor, command, size);
  pthread_cleanup_pop(1);
  return error;
}

// These two give an errno or 0, or nothing if the write is something else.

std::optional<int> create_channel(const Hooks& provider, int descriptor, const void* data,
                                  std::size_t size) {
  if (size != sizeof(ChannelCommand)) return {};
  ChannelCommand command{};
  std::memcpy(&command, data, size);
  if (command.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL ||
      command.header.in_words != size / 4 ||
      command.header.out_words != sizeof(ib_uverbs_create_comp_channel_resp) / 4) {
    return {};
  }
  const int channel = provider.create_completion_channel(descriptor);
  if (channel == -ENODEV) return {};
  if (channel < 0) return -channel;
  reinterpret_cast<ib_uverbs_create_comp_channel_resp*>(command.body.response)->fd = channel;
  return 0;
}

std::optional<int> execute_cm_command(const Hooks& provider, int descriptor, const void* data,
                                      std::size_t size) {
  constexpr std::size_t max_command = 512;
  constexpr std::uint32_t command_count = 64;
  rdma_ucm_cmd_hdr header{};
  if (size <= sizeof header || size > max_command) return {};
  std::memcpy(&header, data, sizeof header);
  if (header.in != size - sizeof header || header.cmd >= command_count ||
      !is_cm_channel(descriptor)) {
    return {};
  }
  if (header.cmd != RDMA_USER_CM_CMD_GET_EVENT) {
    return provider.execute_cm_command(descriptor, descriptor, data, size);
  }
  do {
    const int error = await_event_on_a_copy(provider, descriptor, data, size);
    if (error != ESTALE) return error;
  } while (is_cm_channel(descriptor));
  return ENODEV;
}

/// librdmacm insists on a character device.
int disguise(int result, struct stat* status) {
  if (result == 0 && status->st_mode == abi::cm_channel_mode) status->st_mode = S_IFCHR | 0666;
  return result;
}

}  // namespace

const Hooks* hooks() { return installed_hooks.load(); }

SPINDRIFT_EXPORT(void, spindrift_shim_set_hooks, (const Hooks* provider)) {
  installed_hooks.store(provider);
}

SPINDRIFT_HOOK(int, fstat, (int descriptor, struct stat* status)) {
  return disguise(real_fstat.get()(descriptor, status), status);
}

SPINDRIFT_EXPORT(int, fstat64, (int descriptor, struct stat* status)) {
  return hook_fstat(descriptor, status);
}

// What programs built against glibc before 2.33 call.
SPINDRIFT_EXPORT(int, __fxstat, (int /*version*/, int descriptor, struct stat* status)) {
  return hook_fstat(descriptor, status);
}

SPINDRIFT_EXPORT(int, __fxstat64, (int /*version*/, int descriptor, struct stat* status)) {
  return hook_fstat(descriptor, status);
}

SPINDRIFT_HOOK(ssize_t, write, (int descriptor, const void* data, std::size_t size)) {
  std::optional<int> error;
  if (const Hooks* provider = hooks(); provider != nullptr && data != nullptr) {
    error = create_channel(*provider, descriptor, data, size);
    if (!error) error = execute_cm_command(*provider, descriptor, data, size);
  }
  if (!error && answer_netlink(descriptor, data, size)) error = 0;
  if (!error) return real_write.get()(descriptor, data, size);
  if (*error == 0) return static_cast<ssize_t>(size);
  errno = *error;
  return -1;
}

// An engine that has gone cannot say so itself, and only closes its sockets of events.
SPINDRIFT_HOOK(ssize_t, read, (int descriptor, void* data, std::size_t size)) {
  const ssize_t result = real_read.get()(descriptor, data, size);
  if (result != 0 || hooks() == nullptr || !may_be_of_events(descriptor, size)) return result;
  const int error = hooks()->read_last_event(descriptor, data, size);
  if (error <= 0) return error == 0 ? static_cast<ssize_t>(size) : 0;
  errno = error;
  return -1;
}

// An engine in process would take the ACKs of what has been received along.
SPINDRIFT_HOOK(void, _exit, (int status)) {
  if (const Hooks* provider = hooks()) provider->on_immediate_exit();
  real__exit.get()(status);
}

SPINDRIFT_EXPORT(void, _Exit, (int status)) { hook__exit(status); }

// AddressSanitizer's shared runtime refuses to start behind a preloaded library, for fear that it
// hides the allocator. The shim passes every call on.
SPINDRIFT_EXPORT(const char*, __asan_default_options, ()) { return asan_options; }

}  // namespace spindrift::shim
