// The calls that take a path, or give one. See overlay.hpp for where RDMA's paths lead.
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "provider/shim/hidden.hpp"
#include "provider/shim/overlay.hpp"
#include "provider/shim/ucx.hpp"

namespace spindrift::shim {
namespace {

/// As in sysfs. A new file would be a device that does not exist.
bool refuses_to_create(const Place& place) {
  if (!place.is_moved() || place.exists()) return false;
  errno = EACCES;
  return true;
}

int open_redirected(int at, const char* given, int flags, auto&& call) {
  if (!may_be_overlaid(given)) return call(at, given);
  return with_place(at, given, [&](const Place& place) {
    if (place.node_name() != nullptr && hooks() != nullptr &&
        (flags & (O_PATH | O_DIRECTORY)) == 0) {
      if (std::strcmp(place.node_name(), "rdma_cm") == 0) {
        const int channel = hooks()->open_cm_channel();
        if (channel < 0) errno = -channel;
        return channel < 0 ? -1 : channel;
      }
      // For a device that was listed before its engine went, the provider has the better answer.
      if (!place.is_node() && !has_engine()) return call(AT_FDCWD, node_target);
    }
    if ((flags & O_CREAT) != 0 && refuses_to_create(place)) return -1;
    return call(place.at(), place.target());
  });
}

FILE* fopen_redirected(const char* given, const char* mode, auto&& call) {
  if (!may_be_overlaid(given)) return call(given);
  return with_place(AT_FDCWD, given, [&](const Place& place) {
    return mode[0] != 'r' && refuses_to_create(place) ? nullptr : call(place.target());
  });
}

char* as_overlaid(char* path) {
  if (path != nullptr && may_name_graft(path) && has_entered_tree()) show_as_overlaid(path);
  return path;
}

/// `call` is realpath, with `resolved` as its buffer.
char* resolve_redirected(const char* given, char* resolved, auto&& call) {
  if (given == nullptr) return call(given);
  if (!may_be_overlaid(given)) return given[0] == '/' ? call(given) : as_overlaid(call(given));
  return with_place(AT_FDCWD, given, [&](const Place& place) {
    if (place.is_node()) {
      const PathBuffer node{nodes_graft.parent.path, "/", nodes_graft.name, "/", place.node_name()};
      if (resolved == nullptr) return ::strdup(node.c_str());
      return static_cast<char*>(std::memcpy(resolved, node.c_str(), node.view().size() + 1));
    }
    char* result = call(place.path());
    return place.is_moved() || given[0] != '/' ? as_overlaid(result) : result;
  });
}

bool has_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists

// A hook whose `path` is all that changes.
#define SPINDRIFT_REDIRECT(Result, name, parameters, arguments) \
  SPINDRIFT_REDIRECT_AT(Result, name, AT_FDCWD, parameters, arguments)

// The same, where `at` changes with it.
#define SPINDRIFT_REDIRECT_AT(Result, name, start, parameters, arguments)            \
  SPINDRIFT_HOOK(Result, name, parameters) {                                         \
    return redirected(start, given, [&]([[maybe_unused]] int at, const char* path) { \
      return real_##name.get() arguments;                                            \
    });                                                                              \
  }

#define SPINDRIFT_REDIRECT_OPEN(name, start, parameters, arguments)                              \
  SPINDRIFT_HOOK(int, name, parameters) {                                                        \
    va_list rest;                                                                                \
    va_start(rest, flags);                                                                       \
    const mode_t mode = has_mode(flags) ? va_arg(rest, mode_t) : 0;                              \
    va_end(rest);                                                                                \
    return open_redirected(start, given, flags, [&]([[maybe_unused]] int at, const char* path) { \
      return real_##name.get() arguments;                                                        \
    });                                                                                          \
  }

#define SPINDRIFT_REDIRECT_FOPEN(name)                                                        \
  SPINDRIFT_HOOK(FILE*, name, (Path given, const char* mode)) {                               \
    if (FILE* file = open_ucx_defaults(given, __builtin_return_address(0))) return file;      \
    return fopen_redirected(given, mode,                                                      \
                            [&](const char* path) { return real_##name.get()(path, mode); }); \
  }

#define SPINDRIFT_REDIRECT_FREOPEN(name)                                                     \
  SPINDRIFT_HOOK(FILE*, name, (Path given, const char* mode, FILE* file)) {                  \
    return fopen_redirected(                                                                 \
        given, mode, [&](const char* path) { return real_##name.get()(path, mode, file); }); \
  }

// NOLINTEND(bugprone-macro-parentheses)

using Path = const char*;

SPINDRIFT_REDIRECT_OPEN(open, AT_FDCWD, (Path given, int flags, ...), (path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(open64, AT_FDCWD, (Path given, int flags, ...), (path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(openat, from, (int from, Path given, int flags, ...),
                        (at, path, flags, mode))
SPINDRIFT_REDIRECT_OPEN(openat64, from, (int from, Path given, int flags, ...),
                        (at, path, flags, mode))
SPINDRIFT_REDIRECT_FOPEN(fopen)
SPINDRIFT_REDIRECT_FOPEN(fopen64)
SPINDRIFT_REDIRECT_FREOPEN(freopen)
SPINDRIFT_REDIRECT_FREOPEN(freopen64)

SPINDRIFT_REDIRECT(int, stat, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, stat64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, lstat, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, lstat64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT_AT(int, fstatat, from, (int from, Path given, void* status, int flags),
                      (at, path, status, flags))
SPINDRIFT_REDIRECT_AT(int, fstatat64, from, (int from, Path given, void* status, int flags),
                      (at, path, status, flags))
SPINDRIFT_REDIRECT_AT(int, statx, from,
                      (int from, Path given, int flags, unsigned mask, void* status),
                      (at, path, flags, mask, status))
SPINDRIFT_REDIRECT(int, statfs, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, statfs64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, statvfs, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(int, statvfs64, (Path given, void* status), (path, status))
SPINDRIFT_REDIRECT(long, pathconf, (Path given, int name), (path, name))
SPINDRIFT_REDIRECT(int, access, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT(int, eaccess, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT(int, euidaccess, (Path given, int mode), (path, mode))
SPINDRIFT_REDIRECT_AT(int, faccessat, from, (int from, Path given, int mode, int flags),
                      (at, path, mode, flags))
SPINDRIFT_REDIRECT(ssize_t, getxattr, (Path given, const char* name, void* value, size_t size),
                   (path, name, value, size))
SPINDRIFT_REDIRECT(ssize_t, lgetxattr, (Path given, const char* name, void* value, size_t size),
                   (path, name, value, size))
SPINDRIFT_REDIRECT(ssize_t, listxattr, (Path given, char* names, size_t size), (path, names, size))
SPINDRIFT_REDIRECT(ssize_t, llistxattr, (Path given, char* names, size_t size), (path, names, size))
SPINDRIFT_REDIRECT(ssize_t, readlink, (Path given, char* target, size_t size), (path, target, size))
SPINDRIFT_REDIRECT_AT(ssize_t, readlinkat, from, (int from, Path given, char* target, size_t size),
                      (at, path, target, size))
SPINDRIFT_REDIRECT(int, inotify_add_watch, (int watcher, Path given, std::uint32_t events),
                   (watcher, path, events))
SPINDRIFT_REDIRECT(int, chdir, (Path given), (path))

SPINDRIFT_HOOK(char*, realpath, (Path given, char* resolved)) {
  return resolve_redirected(given, resolved,
                            [&](Path path) { return real_realpath.get()(path, resolved); });
}
SPINDRIFT_EXPORT(char*, canonicalize_file_name, (Path given)) {
  return hook_realpath(given, nullptr);
}
SPINDRIFT_HOOK(char*, getcwd, (char* buffer, size_t size)) {
  return as_overlaid(real_getcwd.get()(buffer, size));
}
SPINDRIFT_HOOK(char*, get_current_dir_name, ()) {
  return as_overlaid(real_get_current_dir_name.get()());
}

// What programs built with _FORTIFY_SOURCE call.
SPINDRIFT_EXPORT(int, __open_2, (Path path, int flags)) { return hook_open(path, flags, 0); }
SPINDRIFT_EXPORT(int, __open64_2, (Path path, int flags)) { return hook_open64(path, flags, 0); }
SPINDRIFT_EXPORT(int, __openat_2, (int at, Path path, int flags)) {
  return hook_openat(at, path, flags, 0);
}
SPINDRIFT_EXPORT(int, __openat64_2, (int at, Path path, int flags)) {
  return hook_openat64(at, path, flags, 0);
}
SPINDRIFT_REDIRECT(ssize_t, __readlink_chk, (Path given, char* target, size_t size, size_t room),
                   (path, target, size, room))
SPINDRIFT_REDIRECT_AT(ssize_t, __readlinkat_chk, from,
                      (int from, Path given, char* target, size_t size, size_t room),
                      (at, path, target, size, room))
SPINDRIFT_HOOK(char*, __realpath_chk, (Path given, char* resolved, size_t room)) {
  return room >= PATH_MAX ? hook_realpath(given, resolved)
                          : real___realpath_chk.get()(given, resolved, room);
}
SPINDRIFT_HOOK(char*, __getcwd_chk, (char* buffer, size_t size, size_t room)) {
  return as_overlaid(real___getcwd_chk.get()(buffer, size, room));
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
SPINDRIFT_EXPORT(int, __fxstatat, (int /*version*/, int at, Path path, void* status, int flags)) {
  return hook_fstatat(at, path, status, flags);
}
SPINDRIFT_EXPORT(int, __fxstatat64, (int /*version*/, int at, Path path, void* status, int flags)) {
  return hook_fstatat64(at, path, status, flags);
}

}  // namespace spindrift::shim
