#pragma once

#include <cstdio>
#include <string>

#include "base/text.hpp"

namespace spindrift::os {

/// One line on standard error, from any thread.
inline void log(const std::string& text) {
  std::fprintf(stderr, "spindrift: %s\n", printable(text).c_str());
}

}  // namespace spindrift::os
