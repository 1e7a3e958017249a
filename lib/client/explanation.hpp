// Tells the person who runs a program why a call was refused.
#pragma once

#include <string_view>

#include "base/allocation.hpp"
#include "base/mistake.hpp"

namespace spindrift::client {

/// Writes the line to standard error, unless this process has written one of its kind. Two are of
/// one kind if they differ only in numbers and addresses. It takes no lock, and keeps errno.
void say_once(std::string_view line);

/// Without memory it says nothing.
[[gnu::cold, gnu::noinline]] void explain(auto... parts) noexcept {
  try_allocating([&] { say_once(concatenate(parts...)); });
}

}  // namespace spindrift::client
