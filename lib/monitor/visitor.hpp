// Finds out who is at the other end of a TCP connection.
#pragma once

#include "os/descriptor.hpp"

namespace spindrift::monitor {

/// Returns whether the socket listens on a loopback address, which only this host's users can
/// reach.
bool is_on_loopback(const os::Descriptor& listener);
/// Returns whether the other end is a socket on this host, of root's or of the engine's own user.
bool comes_from_operator(const os::Descriptor& connection);

}  // namespace spindrift::monitor
