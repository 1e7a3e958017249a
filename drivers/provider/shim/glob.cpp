// glob reads directories by calls that pass no hook, unless it is given functions for that.
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <sys/stat.h>

#include "provider/shim/hidden.hpp"

namespace spindrift::shim {
namespace {

using OnError = int(const char*, int);

/// The version matters: the first does not call gl_lstat, and its callers leave that unset.
int glob_through_hooks(const char* version, const char* pattern, int flags, OnError* on_error,
                       glob_t* found) {
  auto* real = reinterpret_cast<int (*)(const char*, int, OnError*, glob_t*)>(
      ::dlvsym(RTLD_NEXT, "glob64", version));
  if (found == nullptr || (flags & GLOB_ALTDIRFUNC) != 0)
    return real(pattern, flags, on_error, found);
  found->gl_opendir = [](const char* path) -> void* { return ::opendir(path); };
  found->gl_readdir = [](void* stream) { return ::readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { ::closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = ::stat;
  found->gl_lstat = ::lstat;
  const int result = real(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and strings
#define SPINDRIFT_GLOB(name, versioned, version)                                         \
  SPINDRIFT_EXPORT(int, name,                                                            \
                   (const char* pattern, int flags, OnError* on_error, glob_t* found)) { \
    return glob_through_hooks(version, pattern, flags, on_error, found);                 \
  }                                                                                      \
  __asm__(".symver " #name ", " versioned version);
// NOLINTEND(bugprone-macro-parentheses)

SPINDRIFT_GLOB(versioned_glob, "glob@@", "GLIBC_2.27")
SPINDRIFT_GLOB(versioned_glob64, "glob64@@", "GLIBC_2.27")
SPINDRIFT_GLOB(versioned_first_glob, "glob@", SPINDRIFT_FIRST_GLIBC)
SPINDRIFT_GLOB(versioned_first_glob64, "glob64@", SPINDRIFT_FIRST_GLIBC)

}  // namespace spindrift::shim
