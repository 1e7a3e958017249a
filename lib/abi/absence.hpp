// Why a program cannot get at its engine. The shim says it too, so this needs only libc.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <string_view>

namespace spindrift::abi {

/// `error` came from a path in the run directory. The text is empty if that is no matter of the
/// engine's, as with a want of descriptors.
inline auto explain_absence(std::string_view directory, int error) {
  std::array<char, PATH_MAX + 256> text{};
  const char* name = directory.data();
  const auto size = static_cast<int>(directory.size());
  if (error == EACCES || error == EPERM) {
    std::snprintf(text.data(), text.size(),
                  "user %u has no permission to use the engine in %.*s; run as a user whom that "
                  "directory and its socket let in, as a tenant's do its `user` and `group`",
                  ::geteuid(), size, name);
  } else if (error == ENOENT || error == ENOTDIR || error == ECONNREFUSED) {
    std::snprintf(text.data(), text.size(),
                  "no engine is running in %.*s; start the daemon, or use `spindrift run`", size,
                  name);
  }
  // The line must stay one line, whatever the directory is called.
  for (char* each = text.data(); *each != '\0'; ++each) {
    if (static_cast<unsigned char>(*each) < ' ' || *each == '\x7f') *each = '?';
  }
  return text;
}

}  // namespace spindrift::abi
