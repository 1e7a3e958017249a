#include "os/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "os/error.hpp"

namespace spindrift::os {
namespace {

Descriptor create_memory(const char* name, std::size_t size) {
  Descriptor file{check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")};
  check(::ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  return file;
}

void seal(const Descriptor& file, int more) {
  check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL | more), "seal");
}

}  // namespace

Mapping::Mapping(void* start, std::size_t size) {
  if (start == MAP_FAILED) check(-1, "mmap");
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::anonymous(std::size_t size, void* hint) {
  return {::mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size};
}

Mapping Mapping::one_huge_page() {
  // Older kernels do not align a mapping by themselves.
  Mapping ample = anonymous(2 * huge_page);
  const std::span all = ample.bytes();
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(all.data()) % huge_page;
  ample.bytes_ = all.subspan(before + huge_page);
  if (before > 0) ::munmap(all.data(), before);
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK})
    ::madvise(&all[before], huge_page, advice);
  return {&all[before], huge_page};
}

Mapping Mapping::shared(const Descriptor& file) {
  struct statfs filesystem {};
  struct stat status {};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  // Huge pages can be sealed too, but touching one can still raise SIGBUS.
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstatfs(file.get(), &filesystem) != 0 ||
      filesystem.f_type != TMPFS_MAGIC || ::fstat(file.get(), &status) != 0) {
    fail(EINVAL, "shared memory is not sealed");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  return {::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0), size};
}

Mapping Mapping::read_only(const Descriptor& file) {
  struct stat status {};
  check(::fstat(file.get(), &status), "fstat");
  const auto size = static_cast<std::size_t>(status.st_size);
  return {::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0), size};
}

std::pair<Mapping, Descriptor> Mapping::for_readers(const char* name, std::size_t size) {
  Descriptor file = create_memory(name, size);
  Mapping own{::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0), size};
  seal(file, F_SEAL_GROW | F_SEAL_FUTURE_WRITE);
  return {std::move(own), std::move(file)};
}

Mapping Mapping::of_socket(int socket, std::size_t size) {
  return {::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, socket, 0), size};
}

Descriptor create_shared_memory(const char* name, std::size_t size) {
  Descriptor file = create_memory(name, size);
  seal(file, 0);
  return file;
}

}  // namespace spindrift::os
