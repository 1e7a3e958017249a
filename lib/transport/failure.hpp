#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::transport {

/// A failure says why a queue pair has entered ERR or SQE.
struct Failure {
  enum class Cause : std::uint8_t {
    none,
    asked,        // The application has called ibv_modify_qp.
    overrun,      // A completion queue has overrun.
    own_request,  // One of its own requests has failed with `status`.
    // The rest are faults in serving a request from the peer (9.9.3).
    no_access,
    invalid_request,
    receive_too_short,
    unusable_memory,
  };

  Cause cause = Cause::none;
  std::uint8_t status = IBV_WC_SUCCESS;

  /// Returns the reason in a few words.
  const char* explanation() const;
};

}  // namespace spindrift::transport
