#include "control/statistics.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "os/process.hpp"

namespace spindrift::control {
namespace {

using Json = nlohmann::ordered_json;

Json to_object(const auto& counters) {
  Json object = Json::object();
  counters.for_each([&](const char* name, const auto& value) { object[name] = value; });
  return object;
}

Json describe(const spray::PathStatus& path) {
  return {{"source_port", path.port},
          {"state", path.is_retired ? "retired" : "active"},
          {"round_trip_ns", path.round_trip.count()},
          {"sent", path.sent},
          {"lost", path.lost},
          {"marked", path.marked}};
}

Json describe(const spray::ChannelStatus& channel, wire::CoreIndex core, bool with_paths) {
  const auto total = [&](auto spray::PathStatus::*field) {
    std::uint64_t sum = 0;
    for (const spray::PathStatus& path : channel.paths) sum += path.*field;
    return sum;
  };
  Json described{{"peer", channel.key.ends.peer.to_string()},
                 {"local", channel.key.ends.local.ip.to_string()},
                 {"core", core},
                 {"peer_core", channel.key.remote_core},
                 {"traffic_class", channel.key.traffic_class},
                 {"state", channel.open ? "open" : "greeting"},
                 {"window_bytes", channel.window},
                 {"round_trip_ns", channel.round_trip.count()},
                 {"paths_used", channel.paths_used},
                 {"paths_retired", channel.paths_retired},
                 {"in_flight_bytes", channel.in_flight},
                 {"sent", total(&spray::PathStatus::sent)},
                 {"lost", total(&spray::PathStatus::lost)},
                 {"marked", total(&spray::PathStatus::marked)}};
  if (with_paths) {
    Json& paths = described["paths"] = Json::array();
    for (const spray::PathStatus& path : channel.paths) paths.push_back(describe(path));
  }
  return described;
}

Json describe(const engine::QueuePairStatus& qp) {
  const auto& peer = qp.peer;
  const bool has_failed = qp.failure.cause != transport::Failure::Cause::none;
  return {{"number", qp.number},
          {"type", qp.type_name()},
          {"state", qp.state_name()},
          {"core", wire::core_of(qp.number)},
          {"sprayed", qp.is_sprayed},
          {"peer", peer ? Json(peer->address.to_string()) : Json()},
          {"peer_number", peer ? Json(peer->number) : Json()},
          {"tx_packets", qp.traffic.tx_packets},
          {"rx_packets", qp.traffic.rx_packets},
          {"completed_bytes", qp.completed_bytes},
          {"failure", has_failed ? Json(qp.failure.explanation()) : Json()}};
}

Json describe(const engine::GidTable& gids) {
  Json all = Json::array();
  for (int index = 0; index < abi::gid_table_size; ++index) {
    if (const net::Gid* gid = gids.at(index)) {
      all.push_back({{"index", index},
                     {"address", gid->address.ip.to_string()},
                     {"interface", gid->interface},
                     {"vlan", gid->address.vlan}});
    }
  }
  return all;
}

Json describe_tenancy(const engine::Device& device) {
  const std::optional<engine::Tenancy>& tenancy = device.config().tenancy;
  if (!tenancy) return nullptr;
  Json quotas = Json::object();
  device.quotas().for_each([&](const char* name, const Quota& quota) {
    quotas[name] = {{"used", quota.used()},
                    {"limit", quota.limit() != Quota::unlimited ? Json(quota.limit()) : Json()},
                    {"refusals", quota.refusals()}};
  });
  const std::optional<BitRate>& limit = tenancy->rate_limit;
  return {{"port", device.parent().config().name},
          {"weight", device.config().weight},
          {"rate_limit_bits_per_s", limit ? Json(limit->bits_per_second()) : Json()},
          {"quotas", std::move(quotas)}};
}

/// A channel has no owner, so a user is shown those that lead where its own queue pairs do.
class ShownChannels {
 public:
  ShownChannels(const Server& server, const Viewer& viewer, const engine::Device& device)
      : has_all_(os::is_operator(viewer.user)) {
    if (has_all_) return;
    for (const Client* client : server.clients()) {
      if (client->user() != viewer.user || &client->session().device() != &device) continue;
      client->session().qps().for_each([&](const engine::OpenQueuePair& qp) {
        const engine::QueuePairStatus status = qp.get().status();
        if (status.peer) own_.emplace(wire::core_of(status.number), status.peer->address);
      });
    }
  }

  bool has(wire::CoreIndex core, const spray::ChannelKey& key) const {
    return has_all_ || own_.contains({core, key.ends.peer});
  }

 private:
  bool has_all_;
  std::set<std::pair<wire::CoreIndex, wire::IpAddress>> own_;
};

Json describe(const engine::Device& device, const ShownChannels& shown, bool with_paths) {
  Json channels = Json::array();
  Json cores = Json::array();
  Json totals = Json::object();
  for (const auto& slice : device.slices()) {
    for (const auto& channel : slice->endpoint().status()) {
      if (shown.has(slice->core().index, channel.key))
        channels.push_back(describe(channel, slice->core().index, with_paths));
    }
    Json counters = Json::object();
    slice->for_each_counter([&](const char* name, std::uint64_t value) {
      counters[name] = value;
      totals[name] = totals.value(name, std::uint64_t{0}) + value;
    });
    cores.push_back({{"queue_pairs", slice->qp_count()}, {"counters", std::move(counters)}});
  }
  totals.update(to_object(device.link_counters()));
  const auto addresses = device.addresses();
  return {{"name", device.config().name},
          {"address", addresses.empty() ? "" : addresses.front().ip.to_string()},
          {"interface", device.link_state().interface},
          {"state", device.link_state().is_up ? "up" : "down"},
          {"mtu", transport::mtu_bytes(device.mtu())},
          {"frame_limit", device.link_state().frame_limit},
          {"driver", device.config().driver},
          {"hugepages", device.config().has_hugepages},
          {"udp_port", device.config().udp_port},
          {"sees_ipv4_identification", device.config().sees_ipv4_identification},
          {"transport", device.config().spray ? "auto" : "plain"},
          {"tenant", describe_tenancy(device)},
          {"gids", describe(device.gids())},
          {"multicast_groups", device.groups().size()},
          {"counters", std::move(totals)},
          {"cores", std::move(cores)},
          {"channels", std::move(channels)}};
}

Json describe(const Client& client, bool with_qps) {
  const engine::Session& session = client.session();
  std::size_t sprayed = 0;
  Json list = Json::array();
  session.qps().for_each([&](const engine::OpenQueuePair& qp) {
    if (qp.get().is_sprayed()) ++sprayed;
    if (with_qps) list.push_back(describe(qp.get().status()));
  });
  Json described{{"pid", client.process()},
                 {"command", client.command()},
                 {"device", session.device().config().name},
                 {"copy_method", session.memory().method()},
                 {"regions", session.memory().keys().region_count()},
                 {"queue_pairs", session.qps().size()},
                 {"sprayed_queue_pairs", sprayed}};
  if (with_qps) described["queue_pair_list"] = std::move(list);
  return described;
}

}  // namespace

std::string statistics_json(const engine::Engine& engine, const Server& server,
                            const Viewer& viewer, const abi::ReadStatistics& wanted,
                            const fabric::Counters* fabric) {
  Json devices = Json::array();
  for (const auto& device : engine.devices()) {
    if (viewer.sees(*device))
      devices.push_back(describe(*device, {server, viewer, *device}, wanted.with_paths != 0));
  }
  Json clients = Json::array();
  for (const Client* client : server.clients()) {
    if (viewer.sees(client->session().device(), client->user()))
      clients.push_back(describe(*client, wanted.with_qps != 0));
  }
  const engine::Device* tenant = viewer.listener.tenant();
  const cm::Manager& manager = tenant != nullptr ? tenant->manager() : engine.cm();
  Json connections{{"channels", viewer.listener.cm_channels().size()},
                   {"ids", manager.identifier_count()},
                   {"listeners", manager.listener_count()},
                   {"connections", manager.connection_count()}};
  connections.update(to_object(manager.counters()));
  const Json all{{"version", 1},
                 {"engine_pid", tenant != nullptr ? 0 : ::getpid()},
                 {"engine_heap_bytes", tenant != nullptr ? 0 : os::heap_in_use()},
                 {"network_namespace", os::network_namespace()},
                 {"devices", std::move(devices)},
                 {"clients", std::move(clients)},
                 {"clients_opened", server.opened(viewer)},
                 {"cm", std::move(connections)},
                 {"fabric", fabric != nullptr ? to_object(*fabric) : Json::object()}};
  // A name may hold any bytes.
  return all.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace spindrift::control
