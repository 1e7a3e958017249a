#pragma once

#include <optional>
#include <string>

namespace spindrift::diagnostics {

struct RdmaCore {
  std::string release;  // It is "release 44.0", or else the library's path.
  bool is_supported;    // The provider knows its private interface.
};

/// Loads the libibverbs that an application would get. Returns nothing if there is none.
std::optional<RdmaCore> find_rdma_core();

}  // namespace spindrift::diagnostics
