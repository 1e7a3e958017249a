// glibc's allocator gives pages back by calls that no preloaded library sees, so this follows the
// allocator itself. Other allocators call munmap and madvise as any program does.
#include <gnu/libc-version.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "provider/shim/hidden.hpp"

/// The program's break. UCX patches sbrk, which makes asking that slow.
extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace spindrift::shim {
namespace {

constinit bool is_glibc_allocator = false;

std::uint64_t program_break() {
  return reinterpret_cast<std::uintptr_t>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

/// The two words that glibc keeps before a block.
class Chunk {
 public:
  explicit Chunk(const void* block) : words_(static_cast<const std::uint64_t*>(block) - 2) {}

  bool is_mapped_alone() const { return (size_word() & 2) != 0; }
  AddressRange mapping() const { return {start() - words_[0], end()}; }

  /// The end of the main heap, if freeing this would join it to the free space there. Small blocks
  /// nearly always go to a cache instead.
  AddressRange trimmable() const {
    constexpr std::uint64_t max_cached = 1040;
    if ((size_word() & 4) != 0 || end() - start() <= max_cached) return {};
    const Chunk next{reinterpret_cast<const std::uint64_t*>(end()) + 2};
    if (round_up_to_page(next.end()) != round_up_to_page(program_break())) return {};
    const bool follows_a_free_one = (size_word() & 1) == 0;
    return {round_up_to_page(start() - (follows_a_free_one ? words_[0] : 0)),
            round_up_to_page(next.end())};
  }

 private:
  /// Other threads change its flags, and the size of a free neighbour.
  std::uint64_t size_word() const { return __atomic_load_n(&words_[1], __ATOMIC_RELAXED); }
  std::uint64_t start() const { return reinterpret_cast<std::uintptr_t>(words_); }
  std::uint64_t end() const { return start() + (size_word() & ~std::uint64_t{7}); }

  const std::uint64_t* words_;
};

/// The registration caches of libfabric and Open MPI watch brk, but once UCX is loaded the heap
/// shrinks without it, and they go on using regions whose pages have left. They watch madvise too,
/// and the kernel does nothing for an address that starts no page.
void tell_caches(AddressRange released) {
  if (released.empty()) return;
  const KeptErrno kept;
  ::madvise(reinterpret_cast<void*>(released.start + 1), released.size() - 1, MADV_DONTNEED);
}

/// Lives through a call that may lower the break.
class Trim {
 public:
  Trim(PageWatcher* watcher, AddressRange expected) : watcher_(watcher), expected_(expected) {
    if (watcher_ == nullptr) return;
    ticket_ = watcher_->ticket();
    old_break_ = program_break();
    if (!expected_.empty()) watcher_->announce(ticket_, expected_);
  }
  Trim(const Trim&) = delete;
  Trim& operator=(const Trim&) = delete;
  ~Trim() {
    if (watcher_ == nullptr || (expected_.empty() && program_break() >= old_break_)) return;
    const AddressRange released{round_up_to_page(program_break()), round_up_to_page(old_break_)};
    watcher_->settle(ticket_, expected_, released);
    tell_caches(released);
  }

 private:
  PageWatcher* watcher_;
  AddressRange expected_;
  PageWatcher::Ticket ticket_ = 0;
  std::uint64_t old_break_ = 0;
};

/// `call` frees or resizes the block, and returns what is left of it at the same address, or null.
void releasing(PageWatcher& watcher, void* block, auto&& call) {
  const Chunk chunk{block};
  if (!chunk.is_mapped_alone()) {
    const Trim trim{&watcher, chunk.trimmable()};
    call();
    return;
  }
  const AddressRange mapping = chunk.mapping();
  const PageWatcher::Ticket ticket = watcher.ticket();
  watcher.announce(ticket, mapping);
  const void* kept = call();
  watcher.settle(ticket, mapping,
                 {kept != nullptr ? Chunk{kept}.mapping().end : mapping.start, mapping.end});
}

PageWatcher* watcher_of(const void* block) {
  return block != nullptr && is_glibc_allocator ? page_watcher() : nullptr;
}

AddressRange above(std::uint64_t new_break) {
  return {round_up_to_page(new_break), round_up_to_page(program_break())};
}

constinit Hidden<void(void*)> real_free{"free"};
constinit bool has_found_free = false;
constinit bool is_finding_free = false;

/// dlsym may itself free an earlier error's text, which is then left alone.
[[gnu::constructor]] void find_free() {
  if (has_found_free || is_finding_free) return;
  is_finding_free = true;
  Dl_info allocator{};
  Dl_info libc{};
  void* function = reinterpret_cast<void*>(real_free.get());
  has_found_free = true;
  is_glibc_allocator = ::dladdr(function, &allocator) != 0 &&
                       ::dladdr(reinterpret_cast<void*>(::gnu_get_libc_version), &libc) != 0 &&
                       allocator.dli_fbase == libc.dli_fbase;
}

}  // namespace

SPINDRIFT_EXPORT(void, free, (void* block)) {
  if (!has_found_free) find_free();
  if (!has_found_free) return;
  PageWatcher* watcher = watcher_of(block);
  if (watcher == nullptr) return real_free.get()(block);
  releasing(*watcher, block, [&]() -> void* {
    real_free.get()(block);
    return nullptr;
  });
}

SPINDRIFT_HOOK(void*, realloc, (void* block, size_t size)) {
  PageWatcher* watcher = watcher_of(block);
  if (watcher == nullptr) return real_realloc.get()(block, size);
  void* result = nullptr;
  releasing(*watcher, block, [&] {
    result = real_realloc.get()(block, size);
    return result == block || (result == nullptr && size > 0) ? block : nullptr;
  });
  return result;
}

SPINDRIFT_HOOK(int, malloc_trim, (size_t kept)) {
  const Trim trim{page_watcher(), {}};
  return real_malloc_trim.get()(kept);
}

SPINDRIFT_HOOK_UNLISTED(int, brk, (void* end)) {
  const Trim trim{page_watcher(), above(reinterpret_cast<std::uintptr_t>(end))};
  return real_brk.get()(end);
}

SPINDRIFT_HOOK(void*, sbrk, (intptr_t change)) {
  const Trim trim{change < 0 ? page_watcher() : nullptr, above(program_break() + change)};
  return real_sbrk.get()(change);
}

}  // namespace spindrift::shim
