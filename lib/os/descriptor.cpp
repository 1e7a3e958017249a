#include "os/descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>

#include "os/error.hpp"

namespace spindrift::os {

Descriptor duplicate(int original) {
  return Descriptor{check(::fcntl(original, F_DUPFD_CLOEXEC, 0), "fcntl")};
}

FileId id_of(int descriptor) {
  struct stat status {};
  check(::fstat(descriptor, &status), "fstat");
  return {status.st_dev, status.st_ino};
}

/// The process's own directory is empty once its first thread has ended.
std::string path_of(int descriptor) { return "/proc/thread-self/fd/" + std::to_string(descriptor); }

void write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const auto written = retrying([&] { return ::write(descriptor, text.data(), text.size()); });
    text.remove_prefix(static_cast<std::size_t>(check(written, "write")));
  }
}

std::string read_all(int descriptor) {
  std::string text;
  std::array<char, 4096> block{};
  for (;;) {
    const auto count = retrying([&] {
      return ::pread(descriptor, block.data(), block.size(), static_cast<off_t>(text.size()));
    });
    if (check(count, "read") == 0) return text;
    text.append(block.data(), static_cast<std::size_t>(count));
  }
}

Descriptor watch_process(pid_t process) {
  return Descriptor{static_cast<int>(::syscall(SYS_pidfd_open, process, 0))};
}

}  // namespace spindrift::os
