// RDMA netlink, by which `rdma` and libibverbs list devices. The shim answers it from the tree.
#pragma once

#include <cstddef>

namespace spindrift::shim {

/// Whether this was a request to the kernel's RDMA netlink. Its answer can then be received.
bool answer_netlink(int descriptor, const void* data, std::size_t size);

}  // namespace spindrift::shim
