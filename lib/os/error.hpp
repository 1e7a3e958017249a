#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace spindrift::os {

[[noreturn]] inline void fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

/// Refuses a request with an errno.
inline void require(bool condition, int error) {
  if (!condition) fail(error, "refused");
}

/// Passes on the result of a system call, or throws with its errno.
template <class Result>
Result check(Result result, const char* what) {
  if (result < 0) {
    const int error = errno;
    fail(error, what);
  }
  return result;
}

/// Repeats a system call that a signal interrupts.
auto retrying(auto&& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

}  // namespace spindrift::os
