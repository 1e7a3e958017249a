// The statistics as rows of one kind.
#pragma once

#include <span>

#include "inspect/fields.hpp"
#include "inspect/request.hpp"

namespace spindrift::app::inspect {

/// Signs of congestion or loss. Each is the sum of some counters.
struct Signal {
  const char* title;
  std::vector<const char*> counters;

  std::uint64_t in(const Json& all_counters) const;
};
std::span<const Signal> signals();

Json rows_of(const Json& statistics, View view);
std::string table_of(const Json& rows, View view);

}  // namespace spindrift::app::inspect
