// What Valgrind has to be told. Whoever has Valgrind has its header, and the package is built so.
#pragma once

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, size) 0
#endif

#include "base/address_range.hpp"

namespace spindrift::verbs {

inline bool is_under_valgrind() { return RUNNING_ON_VALGRIND != 0; }

/// Memcheck does not see the engine's stores, and would take all that arrives for uninitialised.
inline void expect_stores_by_engine([[maybe_unused]] AddressRange range) {
  static_cast<void>(VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(range.start, range.size()));
}

}  // namespace spindrift::verbs
