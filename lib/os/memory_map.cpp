#include "os/memory_map.hpp"

#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <string_view>

namespace spindrift::os {
namespace {

using Outcome = MemoryMap::Outcome;

/// The argument of PROCMAP_QUERY, which older headers lack.
struct ProcmapQuery {
  std::uint64_t size = sizeof(ProcmapQuery);
  std::uint64_t query_flags = 0;
  std::uint64_t address = 0;
  AddressRange range{};
  std::uint64_t flags = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::uint32_t major = 0;
  std::uint32_t minor = 0;
  std::uint32_t name_size = 0;
  std::uint32_t build_id_size = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};

constexpr unsigned long procmap_query = _IOWR('f', 17, ProcmapQuery);

/// Shared and huge anonymous memory have files too, but none that a program can name.
bool is_anonymous_file(std::string_view name) {
  return name == "/dev/zero (deleted)" || name == "/anon_hugepage (deleted)";
}

/// Of "start-end rwxs offset major:minor inode name".
Vma parse_line(std::string_view line) {
  const auto number = [&](int base) {
    std::uint64_t value = 0;
    const char* end = std::from_chars(line.begin(), line.end(), value, base).ptr;
    line.remove_prefix(std::min<std::size_t>(end - line.begin() + 1, line.size()));
    return value;
  };
  Vma vma{.range = {number(16), number(16)}};
  const std::string_view rights = line.substr(0, 5);
  line.remove_prefix(rights.size());
  vma.is_readable = rights.find('r') != std::string_view::npos;
  vma.is_writable = rights.find('w') != std::string_view::npos;
  vma.is_shared = rights.find('s') != std::string_view::npos;
  number(16);
  const auto major_number = static_cast<unsigned>(number(16));
  const auto minor_number = static_cast<unsigned>(number(16));
  vma.file = {makedev(major_number, minor_number), number(10)};
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  vma.is_of_a_file = vma.file.first != 0 && !is_anonymous_file(line);
  return vma;
}

/// Asks mremap to grow a range in place by more than there can be room for. That always fails, and
/// with EFAULT exactly if the range is not within one mapping.
int error_of_growing(std::uint64_t start, std::uint64_t size) {
  const auto stack = reinterpret_cast<std::uintptr_t>(program_invocation_name);
  return ::syscall(SYS_mremap, start, size, stack & -std::uint64_t{1 << 16}, 0) < 0 ? errno : 0;
}

/// The most pages for which `fits` holds. It holds for none, and if for some then for fewer.
std::uint64_t max_pages(auto&& fits) {
  std::uint64_t step = 1;
  while (fits(step)) step *= 2;
  std::uint64_t pages = step / 2;
  for (step /= 4; step > 0; step /= 2) {
    if (fits(pages + step)) pages += step;
  }
  return pages;
}

}  // namespace

MemoryMap::Lookup MemoryMap::query(std::uint64_t address) const {
  ProcmapQuery asked{.address = address};
  if (::ioctl(maps_.get(), procmap_query, &asked) != 0)
    return {errno == ENOENT ? Outcome::unmapped : Outcome::unknown};
  Vma vma{.range = asked.range,
          .is_readable = (asked.flags & 1) != 0,
          .is_writable = (asked.flags & 2) != 0,
          .is_shared = (asked.flags & 8) != 0,
          .file = {makedev(asked.major, asked.minor), asked.inode}};
  if (vma.file.first != 0) {
    std::array<char, 32> name{};  // a longer one fails the call, and is a file's
    ProcmapQuery named{.address = address, .name_size = name.size(), .name = name.data()};
    vma.is_of_a_file =
        ::ioctl(maps_.get(), procmap_query, &named) != 0 || !is_anonymous_file(name.data());
  }
  return {Outcome::found, vma};
}

MemoryMap::Lookup MemoryMap::scan(std::uint64_t address, std::size_t max_lines) const {
  std::array<char, 4096> block;
  std::array<char, 128> line;  // the rest of a longer one is only more of its name
  std::size_t length = 0;
  for (off_t offset = 0;;) {
    const ssize_t count = ::pread(maps_.get(), block.data(), block.size(), offset);
    if (count == 0 && offset > 0) return {Outcome::unmapped};
    if (count <= 0) return {Outcome::unknown};
    offset += count;
    for (const char letter : std::string_view{block.data(), static_cast<std::size_t>(count)}) {
      if (letter != '\n') {
        if (length < line.size()) line[length++] = letter;
        continue;
      }
      const Vma vma = parse_line({line.data(), std::exchange(length, 0)});
      if (vma.range.start > address) return {Outcome::unmapped, vma};
      if (vma.range.end > address) return {Outcome::found, vma};
      if (--max_lines == 0) return {Outcome::unknown};
    }
  }
}

MemoryMap::Lookup MemoryMap::find(std::uint64_t address) const {
  const Lookup queried = query(address);
  return queried.outcome != Outcome::unknown ? queried : scan(address);
}

MemoryMap::Lookup probe_own_mapping(std::uint64_t address) {
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  const std::uint64_t first = address & -page;
  const auto is_one = [](std::uint64_t start, std::uint64_t size) {
    const int error = error_of_growing(start, size);
    return error == ENOMEM || error == EAGAIN;
  };
  if (::syscall(SYS_msync, first, page, MS_ASYNC) != 0 && errno == ENOMEM)
    return {Outcome::unmapped};
  // An emulator answers otherwise, and so do huge pages and devices' memory.
  if (error_of_growing(0, page) != EFAULT || !is_one(first, page)) return {Outcome::unknown};
  const std::uint64_t above =
      max_pages([&](std::uint64_t pages) { return is_one(first, (pages + 1) * page); });
  const std::uint64_t below = max_pages([&](std::uint64_t pages) {
    return pages * page <= first && is_one(first - pages * page, (pages + 1) * page);
  });

  // The first compares the word, and the second adds nothing to it, atomically.
  const std::uint64_t word = address & -sizeof(std::uint32_t);
  std::uint32_t unused = 0;
  const auto faults = [](long result) { return result < 0 && errno == EFAULT; };
  constexpr unsigned add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x5d1);
  return {
      Outcome::found,
      {.range = {first - below * page, first + (above + 1) * page},
       .is_readable =
           !faults(::syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &unused, 0)),
       .is_writable =
           !faults(::syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, add_nothing)),
       .is_shared = error_of_growing(first, 0) != EINVAL}};  // only such a one can be duplicated
}

}  // namespace spindrift::os
