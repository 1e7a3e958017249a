#pragma once

#include <optional>

#include "base/verbs_names.hpp"
#include "transport/context.hpp"
#include "wire/address.hpp"

namespace spindrift::engine {

/// What an operator is shown of a queue pair.
struct QueuePairStatus {
  struct Peer {
    wire::IpAddress address;
    wire::Qpn number;
    wire::IpAddress source{};  // The queue pair sends from this address.
  };

  wire::Qpn number;
  ibv_qp_type type;
  ibv_qp_state state;
  bool is_sprayed;
  std::optional<Peer> peer;  // Only a connected queue pair has one.
  transport::Traffic traffic;
  std::uint64_t completed_bytes;  // It counts only the queue pair's own requests.
  transport::Failure failure;

  const char* type_name() const { return name_of_type(type); }
  const char* state_name() const { return name_of_state(state); }
};

}  // namespace spindrift::engine
