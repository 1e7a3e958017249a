// A client without libibverbs or a connection manager takes its queue pairs to RTS with this.
#pragma once

#include <array>

#include "abi/entries.hpp"
#include "client/caller.hpp"

namespace spindrift::client {

struct ConnectionOptions {
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint32_t psn = 0;  // Both directions start with it.
  std::uint8_t timeout = 14;
  std::uint8_t retries = 7;
  std::uint8_t rnr_retries = 7;
  std::uint8_t rnr_timer = 1;
  std::uint8_t reads = 16;
  std::uint8_t traffic_class = 0;
  unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
};

struct RemoteQueuePair {
  std::array<std::uint8_t, 16> gid{};
  std::uint32_t number = 0;
};

/// Returns the requests that take a queue pair from RESET to INIT, RTR and RTS.
std::array<abi::ModifyQueuePair, 3> steps_to_rts(abi::Handle qp, ibv_qp_type type,
                                                 const RemoteQueuePair& peer,
                                                 const ConnectionOptions& options);

/// UD and SRD have no use for the peer.
void connect(Caller auto& engine, abi::Handle qp, ibv_qp_type type, const RemoteQueuePair& peer,
             const ConnectionOptions& options) {
  for (const abi::ModifyQueuePair& step : steps_to_rts(qp, type, peer, options)) engine.call(step);
}

/// Returns the address of a UD or SRD queue pair that has been through connect().
abi::SendEntry::Datagram destination_of(const RemoteQueuePair& peer);

}  // namespace spindrift::client
