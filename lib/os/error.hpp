#pragma once

#include <cerrno>

#include "base/refusal.hpp"

namespace spindrift::os {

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
