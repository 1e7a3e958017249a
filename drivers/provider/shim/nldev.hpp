#pragma once

#include <linux/netlink.h>

#include <cstdint>
#include <span>

namespace spindrift::shim {

/// Answers one request of RDMA netlink's device interface, as Linux would for the devices in the
/// tree. What is not about listing them is refused. The `socket` is connected to its own `port`.
void answer_nldev(const nlmsghdr& request, std::span<const char> attributes, std::uint32_t port,
                  int socket);

}  // namespace spindrift::shim
