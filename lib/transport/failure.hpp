#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::transport {

/// Why a queue pair has entered ERR or SQE.
struct Failure {
  enum class Cause : std::uint8_t {
    none,
    asked,        // by ibv_modify_qp
    overrun,      // of a completion queue
    own_request,  // see `status`
    // Of a request from the peer.
    no_access,
    invalid_request,
    receive_too_short,
    unusable_memory,
  };

  Cause cause = Cause::none;
  std::uint8_t status = IBV_WC_SUCCESS;

  /// In a few words.
  const char* explanation() const;
};

}  // namespace spindrift::transport
