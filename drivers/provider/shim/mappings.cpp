// Tells the provider of each system call that takes pages away, if possible before it is made. The
// kernel's own notice comes only afterwards, and in a container not at all.
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>

#include "provider/shim/hidden.hpp"
#include "provider/shim/overlay.hpp"

namespace spindrift::shim {
namespace {

using Arguments = std::array<std::uint64_t, 6>;

// Older headers lack these.
constexpr int madv_dontneed_locked = 24;
constexpr int madv_guard_install = 102;

AddressRange pages_at(std::uint64_t address, std::uint64_t size) {
  return {address, address + round_up_to_page(size)};
}

/// For a call that takes the whole range away if it succeeds.
long removing(PageWatcher& watcher, AddressRange range, auto&& call) {
  const PageWatcher::Ticket ticket = watcher.ticket();
  watcher.announce(ticket, range);
  const long result = call();
  watcher.settle(ticket, range, result != -1 ? range : AddressRange{});
  return result;
}

long remapping(PageWatcher& watcher, const Arguments& given, auto&& call) {
  const auto [address, old_size, new_size, flags, target, unused] = given;
  const auto move = [&] {
    const AddressRange old = pages_at(address, old_size);
    const PageWatcher::Ticket ticket = watcher.ticket();
    watcher.announce(ticket, old);
    const long result = call();
    AddressRange left = result != -1 ? old : AddressRange{};
    if (static_cast<std::uint64_t>(result) == address) left.start += round_up_to_page(new_size);
    watcher.settle(ticket, old, left);
    return result;
  };
  return (flags & MREMAP_FIXED) != 0 ? removing(watcher, pages_at(target, new_size), move) : move();
}

long advising(PageWatcher& watcher, AddressRange range, int advice, auto&& call) {
  if (advice == MADV_REMOVE || advice == madv_guard_install) return removing(watcher, range, call);
  const PageWatcher::Ticket ticket = watcher.ticket();
  const long result = call();
  // A hole in the range gives ENOMEM, and the rest is done all the same.
  if ((advice == MADV_DONTNEED || advice == madv_dontneed_locked || advice == MADV_FREE) &&
      (result == 0 || errno == ENOMEM)) {
    watcher.on_discarded(ticket, range);
  }
  return result;
}

long attaching(PageWatcher& watcher, const Arguments& given, auto&& call) {
  shmid_ds segment{};
  if ((given[2] & SHM_REMAP) == 0 || ::shmctl(static_cast<int>(given[0]), IPC_STAT, &segment) != 0)
    return call();
  const std::uint64_t address = (given[2] & SHM_RND) != 0 ? given[1] / SHMLBA * SHMLBA : given[1];
  return removing(watcher, pages_at(address, segment.shm_segsz), call);
}

long registering(PageWatcher& watcher, const Arguments& given, auto&& call) {
  const long result = call();
  if (result == 0 || errno != EBUSY) return result;
  const uffdio_range& range = reinterpret_cast<const uffdio_register*>(given[2])->range;
  return watcher.make_way_for(static_cast<int>(given[0]), pages_at(range.start, range.len))
             ? call()
             : result;
}

/// `call` makes the system call that has this number and these arguments.
long watched(long number, const Arguments& given, auto&& call) {
  PageWatcher* watcher = page_watcher();
  if (watcher == nullptr) return call();
  switch (number) {
    case SYS_mmap:
      if ((given[3] & MAP_FIXED) == 0) return call();
      [[fallthrough]];
    case SYS_remap_file_pages:
    case SYS_munmap: return removing(*watcher, pages_at(given[0], given[1]), call);
    case SYS_mremap: return remapping(*watcher, given, call);
    case SYS_madvise:
      return advising(*watcher, pages_at(given[0], given[1]), static_cast<int>(given[2]), call);
    case SYS_shmat: return attaching(*watcher, given, call);
    case SYS_shmdt: return removing(*watcher, watcher->extent_of_segment(given[0]), call);
    case SYS_pkey_mprotect:
    case SYS_mprotect:
      if (number != SYS_mprotect || (~given[2] & (PROT_READ | PROT_WRITE)) != 0)
        watcher->before_protecting(pages_at(given[0], given[1]));
      return call();
    case SYS_ioctl:
      return static_cast<std::uint32_t>(given[1]) == UFFDIO_REGISTER
                 ? registering(*watcher, given, call)
                 : call();
    default: return call();
  }
}

/// Its first two arguments are a directory and a path.
bool looks_up_path(long number) {
  return number == SYS_openat || number == SYS_newfstatat || number == SYS_statx ||
         number == SYS_faccessat || number == SYS_faccessat2 || number == SYS_readlinkat;
}

template <class Word>
std::uint64_t as_argument(Word word) {
  if constexpr (std::is_pointer_v<Word>) {
    return reinterpret_cast<std::uintptr_t>(word);
  } else {
    return static_cast<std::uint64_t>(word);
  }
}

/// For one of libc's wrappers, which has the arguments of its system call.
template <class Real, class... Words>
auto wrapped(long number, Real* real, Words... words) {
  using Result = decltype(real(words...));
  const long result = watched(number, {as_argument(words)...},
                              [&] { return static_cast<long>(as_argument(real(words...))); });
  if constexpr (std::is_pointer_v<Result>) {
    return reinterpret_cast<Result>(result);
  } else {
    return static_cast<Result>(result);
  }
}

}  // namespace

SPINDRIFT_HOOK_UNLISTED(void*, mmap,
                        (void* at, size_t size, int rights, int flags, int file, off_t offset)) {
  return wrapped(SYS_mmap, real_mmap.get(), at, size, rights, flags, file, offset);
}

SPINDRIFT_EXPORT(void*, mmap64,
                 (void* at, size_t size, int rights, int flags, int file, off_t offset)) {
  return hook_mmap(at, size, rights, flags, file, offset);
}

SPINDRIFT_HOOK_UNLISTED(int, munmap, (void* at, size_t size)) {
  return wrapped(SYS_munmap, real_munmap.get(), at, size);
}

SPINDRIFT_HOOK_UNLISTED(void*, mremap,
                        (void* at, size_t old_size, size_t new_size, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return wrapped(SYS_mremap, real_mremap.get(), at, old_size, new_size, flags, target);
}

SPINDRIFT_HOOK(int, remap_file_pages, (void* at, size_t size, int rights, size_t page, int flags)) {
  return wrapped(SYS_remap_file_pages, real_remap_file_pages.get(), at, size, rights, page, flags);
}

SPINDRIFT_HOOK_UNLISTED(int, madvise, (void* at, size_t size, int advice)) {
  return wrapped(SYS_madvise, real_madvise.get(), at, size, advice);
}

SPINDRIFT_HOOK(int, mprotect, (void* at, size_t size, int rights)) {
  return wrapped(SYS_mprotect, real_mprotect.get(), at, size, rights);
}

SPINDRIFT_HOOK(int, pkey_mprotect, (void* at, size_t size, int rights, int key)) {
  return wrapped(SYS_pkey_mprotect, real_pkey_mprotect.get(), at, size, rights, key);
}

SPINDRIFT_HOOK(void*, shmat, (int segment, const void* at, int flags)) {
  return wrapped(SYS_shmat, real_shmat.get(), segment, at, flags);
}

SPINDRIFT_HOOK(int, shmdt, (const void* at)) { return wrapped(SYS_shmdt, real_shmdt.get(), at); }

SPINDRIFT_HOOK(int, ioctl, (int descriptor, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return wrapped(SYS_ioctl, real_ioctl.get(), descriptor, request, argument);
}

SPINDRIFT_HOOK(int, dlclose, (void* library)) {
  const int result = real_dlclose.get()(library);
  if (PageWatcher* watcher = page_watcher()) watcher->on_unloaded();
  return result;
}

// UCX and libfabric patch libc's wrappers, and then make the calls this way. libuv asks for statx
// so.
SPINDRIFT_HOOK(long, syscall, (long number, ...)) {
  Arguments given{};
  va_list rest;
  va_start(rest, number);
  for (std::uint64_t& each : given) each = va_arg(rest, std::uint64_t);
  va_end(rest);
  const auto call = [&] {
    return real_syscall.get()(number, given[0], given[1], given[2], given[3], given[4], given[5]);
  };
  if (looks_up_path(number)) {
    return redirected(static_cast<int>(given[0]), reinterpret_cast<const char*>(given[1]),
                      [&](int at, const char* path) {
                        given[0] = as_argument(at);
                        given[1] = as_argument(path);
                        return call();
                      });
  }
  PageWatcher* watcher = number == SYS_brk && given[0] != 0 ? page_watcher() : nullptr;
  if (watcher == nullptr) return watched(number, given, call);
  // It gives the break as it then is, and no error.
  const auto end_of = [](long result) {
    return round_up_to_page(static_cast<std::uint64_t>(result));
  };
  const PageWatcher::Ticket ticket = watcher->ticket();
  const AddressRange released{round_up_to_page(given[0]), end_of(real_syscall.get()(SYS_brk, 0))};
  watcher->announce(ticket, released);
  const long result = call();
  watcher->settle(ticket, released, {end_of(result), released.end});
  return result;
}

}  // namespace spindrift::shim
