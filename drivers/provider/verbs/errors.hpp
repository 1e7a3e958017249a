// Exceptions stop at the provider's edge, where they become the verbs' conventional errors.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <system_error>

#include "base/mistake.hpp"
#include "base/refusal.hpp"
#include "client/explanation.hpp"

namespace spindrift::verbs {

/// For verbs that return an errno. It is left in `errno` too, where many callers look.
int errno_of(auto&& action) noexcept {
  // A thread that was cancelled between a request and its reply would leave the reply to another.
  int cancellation = 0;
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  int error = 0;
  try {
    action();
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  } catch (const std::exception&) {
    error = ENOMEM;
  }
  ::pthread_setcancelstate(cancellation, nullptr);
  if (error != 0) errno = error;
  return error;
}

/// The same, and a mistake is explained on standard error under the verb's name.
int errno_of(const char* verb, auto&& action) noexcept {
  return errno_of([&] {
    try {
      action();
    } catch (const Mistake& mistake) {
      client::explain(verb, ": ", mistake.reason());
      throw;
    }
  });
}

inline constexpr const char* forked_child =
    "the object belongs to the process that made it; a forked child must make its own";

/// For the data path, where a forked child's call would act on its parent's rings.
[[gnu::cold]] inline int refuse_to_child(const char* verb) {
  client::explain(verb, ": ", forked_child);
  return EPERM;
}

/// For verbs that post a list.
template <class Request>
int refuse_all(Request* list, Request** refused, int error) {
  if (refused != nullptr) *refused = list;
  return errno = error;
}

/// For verbs that return a pointer.
auto pointer_from(auto&& action) noexcept {
  decltype(action()) result = nullptr;
  errno_of([&] { result = action(); });
  return result;
}

auto pointer_from(const char* verb, auto&& action) noexcept {
  decltype(action()) result = nullptr;
  errno_of(verb, [&] { result = action(); });
  return result;
}

}  // namespace spindrift::verbs
