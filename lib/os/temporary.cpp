#include "os/temporary.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace spindrift::os {
namespace {

bool takes_files(const char* directory) {
  return directory != nullptr && ::faccessat(AT_FDCWD, directory, W_OK | X_OK, AT_EACCESS) == 0;
}

}  // namespace

std::filesystem::path common_temporary_directory() {
  return !takes_files("/tmp") && takes_files("/dev/shm") ? "/dev/shm" : "/tmp";
}

std::filesystem::path temporary_directory() {
  const char* named = std::getenv("TMPDIR");
  return takes_files(named) ? std::filesystem::absolute(named) : common_temporary_directory();
}

}  // namespace spindrift::os
