// What glibc's headers lack, and Linux's own cannot be included beside them for.
#pragma once

namespace spindrift::net {

/// IPV6_FLOWINFO: the traffic class and the flow label, as in the header's first word.
inline constexpr int ipv6_flowinfo = 11;

}  // namespace spindrift::net
