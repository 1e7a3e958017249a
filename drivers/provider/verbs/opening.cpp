#include "provider/verbs/opening.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include "base/mistake.hpp"

namespace spindrift::verbs {
namespace {

/// Both, or neither.
struct OwnFiles {
  os::Descriptor memory;
  os::Descriptor maps;
};

OwnFiles open_own_files(std::uint64_t guard) {
  // A thread's map goes with the thread, and the process's files are empty once its first has gone.
  for (const char* path : {"/proc/self", "/proc/thread-self"}) {
    // Asked for the map by its whole path, qemu-user gives a copy, which the engine refuses.
    const os::Descriptor directory{::open(path, O_PATH | O_CLOEXEC)};
    if (!directory) continue;
    OwnFiles files{os::Descriptor{::openat(directory.get(), "mem", O_RDWR | O_CLOEXEC)},
                   os::Descriptor{::openat(directory.get(), "maps", O_RDONLY | O_CLOEXEC)}};
    char byte = 0;
    if (files.maps && ::pread(files.memory.get(), &byte, 1, static_cast<off_t>(guard)) == 1)
      return files;
  }
  return {};
}

/// Linux gives the files of a process that is not dumpable to root.
OwnFiles open_as_if_dumpable(std::uint64_t guard) {
  struct Restorer {
    ~Restorer() { ::prctl(PR_SET_DUMPABLE, 0); }
  } const restorer;
  ::prctl(PR_SET_DUMPABLE, 1);
  return open_own_files(guard);
}

}  // namespace

abi::Open::Reply open_device(client::Connection& engine, const abi::Open& request,
                             const os::Descriptor& arena) {
  const auto ask = [&](const OwnFiles& files) {
    const std::array descriptors{arena.get(), files.memory.get(), files.maps.get()};
    return engine.call(request, std::span{descriptors}.first(files.memory ? 3 : 1));
  };
  try {
    try {
      return ask(open_own_files(request.guard));
    } catch (const std::system_error& error) {
      // That opens the process to its own user for a moment, so it is the last resort.
      if (error.code().value() != EPERM || ::prctl(PR_GET_DUMPABLE) == 1) throw;
      return ask(open_as_if_dumpable(request.guard));
    }
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    if (code == ENODEV) {
      fail_because(code, "the engine has no device ", request.device.data(),
                   " for this program; take SYSFS_PATH and ", abi::run_directory_variable,
                   " from one `spindrift run` or `spindrift env`");
    }
    if (code == EPERM) {
      fail_because(
          code,
          "the engine cannot reach this process's memory; mount /proc here, or run the engine as "
          "this user or as root");
    }
    throw;
  }
}

}  // namespace spindrift::verbs
