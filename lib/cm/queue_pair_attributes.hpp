// This file derives a queue pair's attributes from what the REQ and the REP have said.
#pragma once

#include <infiniband/verbs.h>

#include "cm/connection.hpp"

namespace spindrift::cm {

/// rdma_cm uses this Q_Key in its datagram port spaces and its multicast groups.
inline constexpr std::uint32_t datagram_qkey = 0x01234567;
inline constexpr std::uint8_t hop_limit = 64;

struct Change {
  ibv_qp_attr attributes{};
  int mask = 0;
};

ibv_ah_attr route_along(const Connection::Path& path);

/// Throws EINVAL if too little is known yet for that state.
Change change_to(ibv_qp_state state, ibv_qp_type type, const Connection* connection);

}  // namespace spindrift::cm
