// What Valgrind has to be told.
#pragma once

#include <valgrind/memcheck.h>

#include "base/address_range.hpp"

namespace spindrift::verbs {

inline bool is_under_valgrind() { return RUNNING_ON_VALGRIND != 0; }

/// Memcheck does not see the engine's stores, and would take all that arrives for uninitialised.
inline void expect_stores_by_engine(AddressRange range) {
  static_cast<void>(VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(range.start, range.size()));
}

}  // namespace spindrift::verbs
