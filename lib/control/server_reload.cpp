// The request to reload, and what a change of tenants does to the server.
#include <sys/mman.h>

#include <algorithm>

#include "base/mistake.hpp"
#include "control/server.hpp"
#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::control {

void Server::reload(const Call& call) {
  if (call.peer.listener.tenant() != nullptr)
    fail_because(EPERM, "a tenant may not do this; use the daemon's own run directory");
  if (!reload_) {
    fail_because(EOPNOTSUPP,
                 "this engine is no daemon, but was started by `spindrift run` or `lab`; end its "
                 "commands, and start them again with the new settings");
  }
  if (!os::is_operator(call.viewer().user))
    fail_because(EPERM, "only root and the daemon's own user may do this");
  // The capture's tenant might go, and this connection with it.
  require(!call.peer.capture, EBUSY);
  const os::Descriptor file{os::check(::memfd_create("reload", MFD_CLOEXEC), "memfd_create")};
  const Reloaded reloaded = reload_(abi::decode<abi::Reload>(call.body));
  os::write_all(file.get(), reloaded.text);
  call.reply(reloaded.outcome, {file.get()});
}

std::list<ControlListener>::iterator Server::listener_of(const engine::Device& tenant) {
  return std::ranges::find(listeners_, &tenant, &ControlListener::tenant);
}

/// Returns how many processes have lost a device. Each is torn down at once, so that no copy
/// reaches it after the reload has returned.
std::size_t Server::evict(ControlListener& listener,
                          const std::function<bool(const Peer&)>& is_barred) {
  const auto must_go = [&](const auto& entry) {
    return &entry.second.listener == &listener && is_barred(entry.second);
  };
  std::size_t processes = 0;
  for (auto next = peers_.begin(); next != peers_.end();) {
    const auto gone = next++;
    if (!must_go(*gone)) continue;
    const std::optional<Client>& client = gone->second.client;
    // A process with several contexts counts with its last.
    const auto has_its_process = [&](const auto& entry) {
      return entry.second.client && entry.second.client->process() == client->process() &&
             must_go(entry);
    };
    if (client && std::none_of(next, peers_.end(), has_its_process)) ++processes;
    peers_.erase(gone);
  }
  return processes;
}

std::size_t Server::replace_listener(const engine::Device& tenant, os::Descriptor socket,
                                     const std::function<bool(const Identity&)>& may_stay) {
  ControlListener& listener = *listener_of(tenant);
  // Some of those who wait in the old socket's backlog may stay too.
  for (int count = 0; count < SOMAXCONN && os::wait_readable(listener.listener(), {}); ++count) {
    try {
      accept_peer(listener);
    } catch (const std::system_error&) {
      continue;  // It has been turned away.
    }
  }
  listener.replace_listener(poller_, std::move(socket));
  const std::size_t processes = evict(listener, [&](const Peer& peer) {
    return !may_stay(Identity::of(peer.socket->descriptor()));
  });
  listener.cm_channels().close_if([&](const Identity& opener) { return !may_stay(opener); });
  return processes;
}

std::size_t Server::remove_listener(const engine::Device& tenant) {
  const auto listener = listener_of(tenant);
  if (listener == listeners_.end()) return 0;
  const std::size_t processes = evict(*listener, [](const Peer& /*any*/) { return true; });
  evict(listeners_.front(),
        [&](const Peer& peer) { return peer.capture && &peer.capture->device() == &tenant; });
  std::erase_if(opened_, [&](const auto& entry) { return std::get<0>(entry.first) == &tenant; });
  listener->failures().flush();
  listeners_.erase(listener);
  return processes;
}

}  // namespace spindrift::control
