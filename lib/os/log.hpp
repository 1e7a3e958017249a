#pragma once

#include <cstdio>
#include <string>

namespace spindrift::os {

/// One line on standard error, from any thread.
inline void log(const std::string& text) { std::fprintf(stderr, "spindrift: %s\n", text.c_str()); }

}  // namespace spindrift::os
