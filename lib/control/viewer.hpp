// Who asks about an engine, and how much of it they are shown.
#pragma once

#include <unistd.h>

#include "control/entrance.hpp"

namespace spindrift::control {

/// Root and the engine's own user, who could read its memory anyway.
inline bool is_operator(uid_t user) { return user == 0 || user == ::geteuid(); }

struct Viewer {
  const Entrance& entrance;
  uid_t user;

  /// An operator sees the tenants too, but not from inside one of them.
  bool sees(const engine::Device& device) const {
    return entrance.leads_to(device) || (entrance.tenant() == nullptr && is_operator(user));
  }
  /// Whether it sees what that user does on the device.
  bool sees(const engine::Device& device, uid_t owner) const {
    return sees(device) && (owner == user || is_operator(user));
  }
};

}  // namespace spindrift::control
