// Who asks about an engine, and how much of it they are shown.
#pragma once

#include <unistd.h>

#include "control/client.hpp"
#include "control/control_listener.hpp"
#include "os/process.hpp"

namespace spindrift::control {

struct Viewer {
  const ControlListener& listener;
  uid_t user;
  std::optional<wire::IpAddress> probed{};  // `doctor` is sounding this peer.
  bool is_host = false;  // It is on a card's host, whose word is all there is for its user.

  bool is_operator() const { return !is_host && os::is_operator(user); }
  /// An operator sees the tenants too, but not from inside one of them.
  bool sees(const engine::Device& device) const {
    return listener.leads_to(device) || (listener.tenant() == nullptr && is_operator());
  }
  /// Returns whether it sees what that user of this machine does on the device.
  bool sees(const engine::Device& device, uid_t owner) const {
    return sees(device) && !is_host && (owner == user || is_operator());
  }
  bool sees(const Client& client) const {
    const engine::Device& device = client.session().device();
    if (!client.is_hosts()) return sees(device, client.user());
    return sees(device) && (is_host ? user == 0 || user == client.user() : is_operator());
  }
};

}  // namespace spindrift::control
