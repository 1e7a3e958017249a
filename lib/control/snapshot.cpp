#include "control/snapshot.hpp"

#include <unistd.h>

#include <set>

#include "os/process.hpp"

namespace spindrift::control {
namespace {

using monitor::Snapshot;

Snapshot::Client snapshot_of(const Client& client) {
  const engine::Session& session = client.session();
  return {client.process(),
          client.command(),
          session.device().config().name,
          std::string{session.memory().method()},
          session.memory().keys().region_count(),
          session.list_qps(),
          client.is_hosts()};
}

Snapshot::Device snapshot_of(const engine::Device& device) {
  Snapshot::Device taken{device.config(), device.link()};
  if (device.is_tenant()) taken.parent = device.parent().config().name;
  device.quotas().for_each([&](const char* name, const Quota& quota) {
    taken.quotas.push_back({name, quota.used(), quota.limit(), quota.refusals()});
  });
  taken.keys = device.keys().exchange().key_ids();
  taken.peers = device.keys().exchange().peers();
  taken.multicast_groups = device.groups().size();
  device.link_counters().for_each(monitor::appending_to(taken.link_counters));
  for (const auto& slice : device.slices()) {
    Snapshot::Slice& part = taken.slices.emplace_back();
    part.qps = slice->qp_count();
    part.channels = device.list_channels(slice->core().index);
    device.control().call(slice->core().index,
                          [&] { slice->for_each_counter(monitor::appending_to(part.counters)); });
  }
  return taken;
}

/// A channel has no owner, so a user is shown those that lead where its own queue pairs do.
/// Of peers it is shown those, and the one that it is probing.
void hide_others_peers(Snapshot::Device& device, const std::vector<Snapshot::Client>& own,
                       const std::optional<wire::IpAddress>& probed) {
  std::set<std::pair<std::size_t, wire::IpAddress>> peers;
  std::set<wire::IpAddress> addresses;
  if (probed) addresses.insert(*probed);
  for (const Snapshot::Client& client : own) {
    if (client.device != device.config.name) continue;
    for (const engine::QueuePairStatus& qp : client.qps) {
      if (!qp.peer) continue;
      peers.emplace(wire::core_of(qp.number), qp.peer->address);
      addresses.insert(qp.peer->address);
    }
  }
  std::erase_if(device.peers, [&](const handshake::PeerStatus& peer) {
    return !addresses.contains(peer.ends.peer);
  });
  for (std::size_t core = 0; core < device.slices.size(); ++core) {
    std::erase_if(device.slices[core].channels, [&](const spray::ChannelStatus& channel) {
      return !peers.contains({core, channel.key.ends.peer});
    });
  }
}

}  // namespace

Snapshot take_snapshot(runtime::CoreRuntime& runtime, std::span<const Client* const> clients,
                       const fabric::Counters* fabric, const Viewer& viewer,
                       const abi::ReadStatistics& wanted) {
  engine::Engine& engine = runtime.engine();
  const engine::Device* tenant = viewer.listener.tenant();
  Snapshot snapshot{.lists_qps = wanted.with_qps != 0, .lists_paths = wanted.with_paths != 0};
  snapshot.is_for_host = viewer.is_host;
  if (tenant == nullptr) {
    snapshot.process = ::getpid();
    snapshot.heap_bytes = os::heap_in_use();
  }
  for (const Client* client : clients) {
    if (viewer.sees(*client)) snapshot.clients.push_back(snapshot_of(*client));
  }
  for (const auto& device : engine.devices()) {
    if (!viewer.sees(*device)) continue;
    snapshot.devices.push_back(snapshot_of(*device));
    if (viewer.is_operator()) {
      snapshot.devices.back().diagnoses = device->resolver().recent_diagnoses();
    } else {
      hide_others_peers(snapshot.devices.back(), snapshot.clients, viewer.probed);
    }
  }
  const cm::Manager& manager = tenant != nullptr ? tenant->manager() : engine.cm();
  snapshot.cm = {viewer.listener.cm_channels().size(), manager.identifier_count(),
                 manager.listener_count(), manager.connection_count()};
  manager.counters().for_each(monitor::appending_to(snapshot.cm.counters));
  if (fabric != nullptr) snapshot.fabric = engine.control().call(0, [&] { return *fabric; });
  if (tenant != nullptr) return snapshot;
  for (const auto& core : engine.cores()) {
    const auto [messages, max_time] = runtime.loop(core->index).message_counters();
    snapshot.cores.push_back({messages, max_time});
  }
  return snapshot;
}

}  // namespace spindrift::control
