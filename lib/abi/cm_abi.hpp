// Linux's interface to librdmacm, which is part of the client protocol.
#pragma once

// The C library's socket types must come before the kernel's.
#include <netinet/in.h>
// clang-format off
#include <rdma/rdma_user_cm.h>
// clang-format on
#include <sys/stat.h>

namespace spindrift::abi {

/// The mode of a socket that stands for /dev/infiniband/rdma_cm. With this mark on the socket
/// itself, nobody has to track descriptors through dup, fork and close.
inline constexpr mode_t cm_channel_mode = S_IFSOCK | S_ISVTX | 0600;

}  // namespace spindrift::abi
