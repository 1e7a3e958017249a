#pragma once

#include <cstddef>
#include <optional>

#include "wire/address.hpp"

namespace spindrift::netlink {

/// Pings take CAP_NET_RAW.
bool may_ping();

/// Returns the size of the largest IP packet, up to `limit`, that gets to the peer unfragmented as
/// a ping and is answered, or none if no ping is. It takes up to two seconds.
std::optional<std::size_t> measure_path_mtu(const wire::AddressPair& ends, std::uint32_t interface,
                                            std::size_t limit);

}  // namespace spindrift::netlink
