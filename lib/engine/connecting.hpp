// For those who use a session directly, without libibverbs.
#pragma once

#include "engine/session.hpp"

namespace spindrift::engine {

struct ConnectionOptions {
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint32_t psn = 0;  // of both directions
  std::uint8_t timeout = 14;
  std::uint8_t retries = 7;
  std::uint8_t rnr_retries = 7;
  std::uint8_t rnr_timer = 1;
  std::uint8_t reads = 16;
  std::uint8_t traffic_class = 0;
  unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
};

struct RemoteQueuePair {
  wire::IpAddress address;
  std::uint32_t number = 0;
};

/// Takes a queue pair from RESET to RTS. SRD has no use for the peer.
void connect(Session& session, abi::Handle qp, ibv_qp_type type, const RemoteQueuePair& peer,
             const ConnectionOptions& options);
/// How to address an SRD queue pair that has been through connect().
abi::SendEntry::Datagram destination_of(const RemoteQueuePair& peer);

}  // namespace spindrift::engine
