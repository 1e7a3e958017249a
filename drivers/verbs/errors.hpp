// Exceptions stop at the provider's edge, where they become the verbs' conventional errors.
#pragma once

#include <cerrno>
#include <system_error>

namespace spindrift::verbs {

/// For verbs that return an errno. It is left in `errno` too, where many callers look.
int errno_of(auto&& action) noexcept {
  try {
    action();
    return 0;
  } catch (const std::system_error& error) {
    return errno = error.code().value();
  } catch (const std::exception&) {
    return errno = ENOMEM;
  }
}

/// For verbs that return a pointer.
auto pointer_from(auto&& action) noexcept {
  decltype(action()) result = nullptr;
  errno_of([&] { result = action(); });
  return result;
}

}  // namespace spindrift::verbs
