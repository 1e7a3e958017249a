// Sends RDMA's device nodes, and its part of /sys, to what stands in for them.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "provider/shim/absence.hpp"
#include "provider/shim/hidden.hpp"

namespace spindrift::shim {
namespace {

constexpr std::string_view sysfs = "/sys";
constexpr std::string_view cm_node = "/dev/infiniband/rdma_cm";

bool starts_with(const char* path, std::string_view prefix) {
  return path != nullptr && std::strncmp(path, prefix.data(), prefix.size()) == 0;
}

/// Apart, so that other paths do not pay for its buffer.
[[gnu::noinline]] auto in_tree(const char* path, auto&& call) {
  const char* root = std::getenv("SYSFS_PATH");
  path += sysfs.size();
  std::array<char, PATH_MAX> moved{};
  if (root == nullptr || std::strlen(root) + std::strlen(path) >= moved.size()) {
    return call(path - sysfs.size());
  }
  ::stpcpy(::stpcpy(moved.data(), root), path);
  return call(moved.data());
}

auto redirected(const char* path, auto&& call) {
  if (starts_with(path, "/sys/class/infiniband") || starts_with(path, "/sys/class/misc/rdma_cm")) {
    return in_tree(path, call);
  }
  // libibverbs wants a character device. This one refuses every ioctl with ENOTTY, the one errno
  // that sends GID queries to the sysfs tree.
  const bool is_node = starts_with(path, "/dev/infiniband/uverbs") || starts_with(path, cm_node);
  return call(is_node ? "/dev/null" : path);
}

int open_redirected(const char* path, auto&& call) {
  if (!starts_with(path, cm_node)) return redirected(path, call);
  const int channel = hooks() != nullptr ? hooks()->open_cm_channel() : -ENOENT;
  if (channel >= 0) return channel;
  errno = -channel;
  return -1;
}

bool has_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists

// A hook whose `path` is all that changes.
#define SPINDRIFT_REDIRECT(Result, name, parameters, arguments)                              \
  SPINDRIFT_HOOK(Result, name, parameters) {                                                 \
    return redirected(given, [&](const char* path) { return real_##name.get() arguments; }); \
  }

#define SPINDRIFT_REDIRECT_OPEN(name, parameters, arguments)                                      \
  SPINDRIFT_HOOK(int, name, parameters) {                                                         \
    va_list rest;                                                                                 \
    va_start(rest, flags);                                                                        \
    const mode_t mode = has_mode(flags) ? va_arg(rest, mode_t) : 0;                               \
    va_end(rest);                                                                                 \
    return open_redirected(given, [&](const char* path) { return real_##name.get() arguments; }); \
  }

// NOLINTEND(bugprone-macro-parentheses)

using Path = const char*;

SPINDRIFT_REDIRECT_OPEN(open, (Path given, int flags, ...), (path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(open64, (Path given, int flags, ...), (path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(openat, (int at, Path given, int flags, ...), (at, path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(openat64, (int at, Path given, int flags, ...), (at, path, flags, mode))
SPINDRIFT_REDIRECT(FILE*, fopen, (Path given, const char* mode), (path, mode))
SPINDRIFT_REDIRECT(FILE*, fopen64, (Path given, const char* mode), (path, mode))

SPINDRIFT_REDIRECT(int, stat, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, stat64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, lstat, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, lstat64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, fstatat, (int at, Path given, void* status, int flags),
                   (at, path, status, flags))
SPINDRIFT_REDIRECT(int, fstatat64, (int at, Path given, void* status, int flags),
                   (at, path, status, flags))
SPINDRIFT_REDIRECT(int, statx, (int at, Path given, int flags, unsigned mask, void* status),
                   (at, path, flags, mask, status))
SPINDRIFT_REDIRECT(int, access, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT(int, eaccess, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT(int, euidaccess, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT(int, faccessat, (int at, Path given, int mode, int flags),
                   (at, path, mode, flags))
SPINDRIFT_REDIRECT(ssize_t, getxattr, (Path given, const char* name, void* value, size_t size),
                   (path, name, value, size))
SPINDRIFT_REDIRECT(ssize_t, lgetxattr, (Path given, const char* name, void* value, size_t size),
                   (path, name, value, size))
SPINDRIFT_REDIRECT(ssize_t, readlink, (Path given, char* target, size_t size), (path, target, size))
SPINDRIFT_REDIRECT(char*, realpath, (Path given, char* resolved), (path, resolved))
SPINDRIFT_REDIRECT(char*, __realpath_chk, (Path given, char* resolved, size_t size),
                   (path, resolved, size))

SPINDRIFT_REDIRECT(int, chdir, (Path given), (path))
SPINDRIFT_HOOK(DIR*, opendir, (Path given)) {
  DIR* opened = redirected(given, [](const char* path) { return real_opendir.get()(path); });
  if (opened == nullptr) explain_if_no_devices(given);
  return opened;
}
SPINDRIFT_REDIRECT(int, scandir, (Path given, void* names, void* filter, void* order),
                   (path, names, filter, order))
SPINDRIFT_REDIRECT(int, scandir64, (Path given, void* names, void* filter, void* order),
                   (path, names, filter, order))

// What programs built with _FORTIFY_SOURCE call.
SPINDRIFT_EXPORT(int, __open_2, (Path path, int flags)) { return hook_open(path, flags, 0); }
SPINDRIFT_EXPORT(int, __open64_2, (Path path, int flags)) { return hook_open64(path, flags, 0); }
SPINDRIFT_EXPORT(int, __openat_2, (int at, Path path, int flags)) {
  return hook_openat(at, path, flags, 0);
}

// What programs built against glibc before 2.33 call.
SPINDRIFT_EXPORT(int, __xstat, (int /*version*/, Path path, void* status)) {
  return hook_stat(path, status);
}
SPINDRIFT_EXPORT(int, __xstat64, (int /*version*/, Path path, void* status)) {
  return hook_stat64(path, status);
}
SPINDRIFT_EXPORT(int, __lxstat, (int /*version*/, Path path, void* status)) {
  return hook_lstat(path, status);
}
SPINDRIFT_EXPORT(int, __lxstat64, (int /*version*/, Path path, void* status)) {
  return hook_lstat64(path, status);
}

}  // namespace spindrift::shim
