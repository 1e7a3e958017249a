#pragma once

#include <cstdint>

namespace spindrift {

/// To rdma_cm this is another name for 127.0.0.1, unless a device has it. Debian gives it to the
/// host's own name.
inline constexpr std::uint32_t loopback_alias = 0x7f000101;

}  // namespace spindrift
