// Leases say which commands still want the engine, and what use their programs have made of it.
#include <algorithm>

#include "base/refusal.hpp"
#include "control/server.hpp"
#include "os/process.hpp"

namespace spindrift::control {

/// A lab's lease covers every process in it. On a shared engine, each lease covers only its own
/// command's processes. An engine in a container sees no process of another container, and cannot
/// tell one user's commands apart there.
std::vector<std::uint64_t> Server::lessees_of(const Peer& client) const {
  const ucred who = os::credentials_of(client.socket->descriptor());
  const std::vector<pid_t> lineage = os::lineage_of(who.pid);
  const auto covers = [&](const Peer& lessee) {
    const ucred holder = os::credentials_of(lessee.socket->descriptor());
    if (who.pid != 0) return std::ranges::count(lineage, holder.pid) > 0;
    return holder.pid == 0 && holder.uid == who.uid && &lessee.listener == &client.listener;
  };
  std::vector<std::uint64_t> lessees;
  for (const auto& [id, peer] : peers_) {
    if (!peer.has_lease) continue;
    if ((id == founder_ && lifetime_ == Lifetime::with_founder) || covers(peer))
      lessees.push_back(id);
  }
  return lessees;
}

void Server::note_usage() {
  for (auto& [id, peer] : peers_) {
    if (!peer.client) continue;
    const Usage usage = peer.client->session().usage();
    for (const std::uint64_t lessee : peer.lessees) {
      const auto found = peers_.find(lessee);
      if (found != peers_.end()) found->second.usage = std::max(found->second.usage, usage);
    }
    if (usage == Usage::transferred) peer.lessees.clear();
  }
}

abi::Payload Server::payload_of(const Tally& tally) const {
  abi::Payload sum = *tally;
  for (const auto& [id, peer] : peers_) {
    if (peer.client && std::ranges::count(peer.tallies, tally) > 0)
      sum += peer.client->session().payload();
  }
  return sum;
}

void Server::read_payload(const Call& call) const {
  if (call.peer.past_payload) return call.reply(payload_of(call.peer.past_payload));
  require(call.peer.listener.tenant() == nullptr && os::is_operator(call.viewer().user), EACCES);
  call.reply(payload());
}

void Server::take_lease(Peer& peer) {
  peer.past_payload = std::make_shared<abi::Payload>();
  peer.has_lease = true;
}

void Server::release_lease(const Call& call) {
  call.peer.has_lease = false;
  // The command's programs have ended, but the poller may not have reported their sockets yet.
  std::erase_if(peers_, [&](const auto& entry) {
    return entry.first != call.id && os::has_hung_up(entry.second.socket->descriptor().get());
  });
  for (ControlListener& listener : listeners_) listener.cm_channels().reap();
  stopped_ = !is_wanted();
  call.reply(abi::ReleaseLease::Reply{stopped_ ? 1U : 0U});
}

bool Server::is_wanted() const {
  if (stopped_) return false;
  if (lifetime_ == Lifetime::until_stopped) return true;
  if (lifetime_ == Lifetime::with_founder) {
    return founder_ && peers_.contains(*founder_) && peers_.at(*founder_).has_lease;
  }
  return cm_channel_count() > 0 || std::ranges::any_of(peers_, [](const auto& entry) {
           return entry.second.has_lease || entry.second.client.has_value();
         });
}

Server::Usage Server::usage() const {
  Usage most = Usage::nothing;
  for (const auto& [id, peer] : peers_) {
    if (peer.client) most = std::max(most, peer.client->session().usage());
  }
  return most;
}

}  // namespace spindrift::control
