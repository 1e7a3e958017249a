#pragma once

#include <cstdio>

namespace spindrift::shim {

/// For an fopen by which UCX reads its first configuration file: that file, after Spindrift's
/// defaults. Null for any other.
FILE* open_ucx_defaults(const char* path, const void* caller);

}  // namespace spindrift::shim
