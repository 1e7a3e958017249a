#pragma once

#include <cstdint>
#include <string>

#include "os/descriptor.hpp"

namespace spindrift::os {

/// `host` is a name or an address. Without one it listens on all addresses.
Descriptor listen_on(const std::string& host, std::uint16_t port);
Descriptor connect_to(const std::string& host, std::uint16_t port);
std::uint16_t port_of(const Descriptor& listener);

}  // namespace spindrift::os
