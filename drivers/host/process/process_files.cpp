#include "host/process/process_files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>
#include <string>

#include "base/refusal.hpp"

namespace spindrift::host {
namespace {

bool is_in_proc_as(const os::Descriptor& file, const char* name) {
  struct statfs filesystem {};
  std::error_code error;
  return ::fstatfs(file.get(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC &&
         std::filesystem::read_symlink(os::path_of(file.get()), error).filename() == name;
}

}  // namespace

ProcessFiles ProcessFiles::given(os::Descriptor memory, os::Descriptor maps) {
  if (memory && !is_in_proc_as(memory, "mem")) fail(EINVAL, "not a memory descriptor");
  if (maps && !is_in_proc_as(maps, "maps")) fail(EINVAL, "not a memory map");
  return {std::move(memory), os::MemoryMap{std::move(maps)}};
}

ProcessFiles ProcessFiles::open(pid_t process, const os::Descriptor& arena, std::uint64_t address) {
  const std::string directory = "/proc/" + std::to_string(process);
  // In this order, the map is of the same address space as the memory, or the memory's has ended.
  ProcessFiles files{os::Descriptor{::open((directory + "/mem").c_str(), O_RDWR | O_CLOEXEC)}};
  files.map =
      os::MemoryMap{os::Descriptor{::open((directory + "/maps").c_str(), O_RDONLY | O_CLOEXEC)}};
  const auto [outcome, vma] = files.map.find(address);
  const bool is_the_client = outcome == os::MemoryMap::Outcome::found && vma.is_shared &&
                             vma.is_writable && vma.file == os::id_of(arena);
  return is_the_client ? std::move(files) : ProcessFiles{};
}

}  // namespace spindrift::host
