// The shim is preloaded into every process of a command, so it needs only libc, allocates only in
// calls that do so anyway, and passes on whatever is not about RDMA.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "provider/shim/shim.hpp"

namespace spindrift::shim {

/// Null until the provider has been loaded.
const Hooks* hooks();

inline PageWatcher* page_watcher() {
  const Hooks* provider = hooks();
  return provider != nullptr ? provider->page_watcher->load(std::memory_order_acquire) : nullptr;
}

inline std::uint64_t round_up_to_page(std::uint64_t bytes) {
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  return (bytes + page - 1) & -page;
}

inline bool is_in_library(const void* code, const char* name) {
  Dl_info library{};
  return ::dladdr(code, &library) != 0 && std::strstr(library.dli_fname, name) != nullptr;
}

inline bool is_in_libfabric(const void* code) { return is_in_library(code, "libfabric"); }

/// Puts errno back when it goes.
class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = error_; }

 private:
  int error_ = errno;
};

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

}  // namespace spindrift::shim

// Begins the definition of a hook. It has a name of its own here, because libc's headers rename and
// wrap the real ones.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists
#define SPINDRIFT_EXPORT(Result, name, parameters)                                        \
  extern "C" [[gnu::visibility("default")]] Result hook_##name parameters __asm__(#name); \
  Result hook_##name parameters

// Defines `real_NAME`, the function that a hook hides. That is looked up at the start, since signal
// handlers call hooks and may not call dlsym.
#define SPINDRIFT_FIND_REAL(Result, name, parameters)                      \
  namespace {                                                              \
  constinit spindrift::shim::Hidden<Result parameters> real_##name{#name}; \
  [[gnu::constructor]] void find_##name() { real_##name.get(); }           \
  }

// Begins the definition of a hook that has `real_NAME`.
#define SPINDRIFT_HOOK(Result, name, parameters) \
  SPINDRIFT_FIND_REAL(Result, name, parameters) SPINDRIFT_EXPORT(Result, name, parameters)

// The same, for a call that glibc's allocator makes too. Open MPI watches those by overwriting the
// code that dlsym finds, which has to be libc's, or its cache keeps what free() has given back. So
// this hook has only a version that is not the default: programs link to it, and dlsym passes it
// by.
#define SPINDRIFT_HOOK_UNLISTED(Result, name, parameters)                                       \
  SPINDRIFT_FIND_REAL(Result, name, parameters)                                                 \
  __asm__(".symver versioned_" #name ", " #name "@" SPINDRIFT_FIRST_GLIBC);                     \
  extern "C"                                                                                    \
      [[gnu::visibility("default")]] Result hook_##name parameters __asm__("versioned_" #name); \
  Result hook_##name parameters
// NOLINTEND(bugprone-macro-parentheses)
