// Whether the next hop to a peer exists, for rdma_cm, which asks before there is a packet to send.
#pragma once

#include "netlink/routes.hpp"

namespace spindrift::netlink {

/// Returns false while the kernel is asking for the neighbour, or has asked in vain. If it has yet
/// to ask, it is made to. Where nothing can be found out, the neighbour counts as there.
bool seek_neighbour(Netlink& netlink, const Neighbour& via, const wire::IpAddress& peer);

}  // namespace spindrift::netlink
