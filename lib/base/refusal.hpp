// The control path reports failure by throwing an errno.
#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace spindrift {

[[noreturn]] inline void fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

/// Refuses a request with an errno.
inline void require(bool condition, int error) {
  if (!condition) fail(error, "refused");
}

}  // namespace spindrift
