// glibc's headers lack these definitions, and Linux's own headers cannot be included beside them.
#pragma once

namespace spindrift::net {

/// This is IPV6_FLOWINFO, which holds the traffic class and the flow label as the header's first
/// word does.
inline constexpr int ipv6_flowinfo = 11;

}  // namespace spindrift::net
