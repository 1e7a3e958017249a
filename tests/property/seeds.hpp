#pragma once

#include <cstdlib>

#include "base/quantity.hpp"
#include "support/catch.hpp"

namespace spindrift::property {

inline std::optional<std::uint64_t> setting(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return {};
  const auto count = parse_count(text);
  if (!count) FAIL(variable << " must be a whole number");
  return count;
}

/// Calls `trial(seed)`, which throws to fail, for the usual seeds or those that the environment
/// names. Returns whether there were enough of them to expect the usual coverage.
bool for_seeds(std::uint64_t usual_count, auto&& trial) {
  const auto only = setting("SPINDRIFT_TEST_SEED");
  const std::uint64_t first = only.value_or(1);
  const std::uint64_t count = setting("SPINDRIFT_TEST_SEEDS").value_or(only ? 1 : usual_count);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    INFO("seed " << seed << "; repeat it with SPINDRIFT_TEST_SEED=" << seed);
    CHECK_NOTHROW(trial(seed));
  }
  return count >= usual_count;
}

}  // namespace spindrift::property
