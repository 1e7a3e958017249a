// Who asks about an engine, and how much of it they are shown.
#pragma once

#include <unistd.h>

#include "control/control_listener.hpp"
#include "os/process.hpp"

namespace spindrift::control {

struct Viewer {
  const ControlListener& listener;
  uid_t user;
  std::optional<wire::IpAddress> probed{};  // `doctor` is sounding this peer.

  /// An operator sees the tenants too, but not from inside one of them.
  bool sees(const engine::Device& device) const {
    return listener.leads_to(device) || (listener.tenant() == nullptr && os::is_operator(user));
  }
  /// Returns whether it sees what that user does on the device.
  bool sees(const engine::Device& device, uid_t owner) const {
    return sees(device) && (owner == user || os::is_operator(user));
  }
};

}  // namespace spindrift::control
