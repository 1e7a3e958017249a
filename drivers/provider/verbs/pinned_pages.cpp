#include "provider/verbs/pinned_pages.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "provider/verbs/own_mappings.hpp"

namespace spindrift::verbs {
namespace {

/// MADV_POPULATE_WRITE refuses a mapping that is read-only for now. A store through /proc does not,
/// so each page that is not yet the process's own is given the byte that it has.
void unshare_protected(AddressRange pages) {
  constexpr std::uint64_t is_exclusive = std::uint64_t{1} << 56;
  constexpr std::uint64_t is_of_a_file = std::uint64_t{1} << 61;
  const os::Descriptor states{::open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC)};
  const os::Descriptor memory{::open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)};
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  for (std::uint64_t at = pages.start; at < pages.end; at += page) {
    std::uint64_t state = 0;
    if (::pread(states.get(), &state, sizeof state, static_cast<off_t>(at / page * sizeof state)) <
        0)
      return;
    if ((state & (is_exclusive | is_of_a_file)) == is_exclusive) continue;
    char byte = 0;
    if (::pread(memory.get(), &byte, 1, static_cast<off_t>(at)) != 1 ||
        ::pwrite(memory.get(), &byte, 1, static_cast<off_t>(at)) != 1)
      return;
  }
}

/// Before Linux 6.2, a pin for reading takes the zero page or a file's where a private mapping has
/// none of its own yet. The process's next store would then go to a copy, which the card never
/// sees. A shared mapping makes no copies, and its file must not be dirtied.
void unshare_pages(const os::Vma& mapping, AddressRange range) {
  if (mapping.is_shared) return;
  const AddressRange pages = client::pages_of(mapping.range & range);
  if (!mapping.is_writable) return unshare_protected(pages);
  // Where this fails for a page, so does the pin.
  ::madvise(reinterpret_cast<void*>(pages.start), pages.size(), MADV_POPULATE_WRITE);
}

}  // namespace

std::unique_ptr<client::Pinner::Pin> pin_pages(client::Pinner& pinner, AddressRange range,
                                               bool for_writing) {
  const OwnMappings mappings;
  if (!mappings.for_each(range, for_writing, [](const os::Vma& /*any*/) {}))
    fail_as_unusable(range, for_writing, false);
  // A region that is sure to be refused should not first fill the machine's memory.
  client::check_memlock_limit(client::pages_of(range).size());
  if (!for_writing)
    mappings.for_each(range, false, [&](const os::Vma& mapping) { unshare_pages(mapping, range); });
  return std::make_unique<client::Pinner::Pin>(pinner, range, for_writing);
}

}  // namespace spindrift::verbs
