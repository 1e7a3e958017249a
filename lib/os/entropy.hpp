#pragma once

#include <sys/random.h>

#include <cstdint>

#include "os/error.hpp"

namespace spindrift::os {

inline std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  check(retrying([&] { return ::getrandom(&bits, sizeof bits, 0); }), "getrandom");
  return bits;
}

}  // namespace spindrift::os
