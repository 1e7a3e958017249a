#pragma once

#include <optional>

#include "transport/context.hpp"
#include "wire/address.hpp"

namespace spindrift::engine {

/// What an operator is shown of a queue pair.
struct QueuePairStatus {
  struct Peer {
    wire::IpAddress address;
    wire::Qpn number;
  };

  wire::Qpn number;
  ibv_qp_type type;
  ibv_qp_state state;
  bool is_sprayed;
  std::optional<Peer> peer;  // Only a connected queue pair has one.
  transport::Traffic traffic;
  std::uint64_t completed_bytes;  // It counts only the queue pair's own requests.
  transport::Failure failure;

  const char* type_name() const {
    switch (type) {
      case IBV_QPT_RC: return "RC";
      case IBV_QPT_UC: return "UC";
      case IBV_QPT_UD: return "UD";
      case IBV_QPT_XRC_SEND: return "XRC_SEND";
      case IBV_QPT_XRC_RECV: return "XRC_RECV";
      default: return "SRD";
    }
  }
  const char* state_name() const {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return names.at(state);
  }
};

}  // namespace spindrift::engine
