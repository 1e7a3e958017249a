#include "os/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "os/error.hpp"

namespace spindrift::os {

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

Mapping Mapping::of_socket(int socket, std::size_t size) {
  return {::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, socket, 0), size};
}

Descriptor create_shared_memory(const char* name, std::size_t size) {
  Descriptor file{check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")};
  check(::ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), "seal");
  return file;
}

}  // namespace spindrift::os
