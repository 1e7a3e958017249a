#pragma once

#include "control/client.hpp"

namespace spindrift::host {

/// Chooses the fastest safe way into the memory of a process on this host. Throws EPERM if there is
/// none.
std::unique_ptr<memory::AddressSpace> open_address_space(control::Client::Opening& opening);

}  // namespace spindrift::host
