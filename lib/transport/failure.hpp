#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "transport/work_request.hpp"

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

/// What is known of the request behind a failure. Its keys are secrets, so it goes only to the log.
struct FailedRequest {
  const char* opcode = nullptr;           // It is null if no request is at fault.
  std::optional<Sge> remote{};            // This is the memory that an R_Key names, at either end.
  std::optional<Sge> local{};             // This is the SGE at fault, or else the first.
  std::optional<std::uint32_t> window{};  // The key was to be bound or invalidated.

  static FailedRequest of_send(const Scope& scope, const WorkRequest& request);
  static FailedRequest of_receive(const Scope& scope, const WorkRequest& receive);
  /// `range` is what the peer's request named. For a SEND it has at most a key to invalidate.
  static FailedRequest of_peer(wire::Operation operation, const std::optional<Sge>& range);
};

}  // namespace spindrift::transport
