// The provider's ibv_query_device and the shim's netlink must agree on these.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace spindrift::abi {

inline constexpr std::uint32_t device_capabilities =
    IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
    IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;

}  // namespace spindrift::abi
