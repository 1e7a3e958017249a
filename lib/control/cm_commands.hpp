// Linux's interface to librdmacm, <rdma/rdma_user_cm.h>, answered by our connection manager.
#pragma once

#include <span>

#include "abi/requests.hpp"
#include "cm/manager.hpp"

namespace spindrift::control {

/// Carries out a command on a channel, or throws the errno that the kernel would give. `old` is the
/// channel that an identifier migrates from.
abi::CmCommand::Reply execute_cm_command(cm::Manager& manager, cm::EventQueue& channel,
                                         cm::EventQueue* old, std::span<const std::byte> command);

}  // namespace spindrift::control
