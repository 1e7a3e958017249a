// How the provider finds the shim, which is preloaded and so cannot be linked against.
#pragma once

#include <rdma/ib_user_verbs.h>

namespace spindrift::shim {

/// Answers ibv_create_comp_channel, for which libibverbs has no provider operation. Returns the
/// channel's descriptor, or a negated errno; -ENODEV if `command_fd` is not one of the provider's.
using ChannelFactory = int (*)(int command_fd);
using SetChannelFactory = void (*)(ChannelFactory);

inline constexpr const char* set_channel_factory_symbol = "spindrift_shim_set_channel_factory";

}  // namespace spindrift::shim
