#include "launch/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "config/usage_error.hpp"
#include "os/error.hpp"

namespace spindrift::launch {

namespace fs = std::filesystem;

void check_output(const char* option, const fs::path& path) {
  if (path.empty()) return;
  std::error_code ignored;
  const fs::path target = fs::exists(path, ignored) ? path : fs::absolute(path).parent_path() / ".";
  int error = ::access(target.c_str(), W_OK) == 0 ? 0 : errno;
  if (fs::is_directory(path, ignored)) error = EISDIR;
  if (error != 0) {
    throw config::UsageError{fmt::format("{}: cannot write {:?} ({}); expected a writable file",
                                         option, path.string(), std::strerror(error))};
  }
}

os::Descriptor open_output(const fs::path& path) {
  if (path.empty()) return {};
  return os::Descriptor{os::check(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), path.c_str())};
}

}  // namespace spindrift::launch
