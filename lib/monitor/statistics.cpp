#include "monitor/statistics.hpp"

#include <nlohmann/json.hpp>

#include "os/process.hpp"

namespace spindrift::monitor {
namespace {

using Json = nlohmann::ordered_json;

Json to_object(const auto& counters) {
  Json object = Json::object();
  counters.for_each([&](const char* name, const auto& value) { object[name] = value; });
  return object;
}

Json to_object(const Counters& counters) {
  Json object = Json::object();
  for (const auto& [name, value] : counters) object[name] = value;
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

Json describe(const handshake::PeerStatus& peer) {
  const auto or_null = [](const char* text) { return text != nullptr ? Json(text) : Json(); };
  return {{"peer", peer.ends.peer.to_string()},
          {"local", peer.ends.local.ip.to_string()},
          {"protection", name_of(peer.protection)},
          {"key", peer.key ? Json(to_string(*peer.key)) : Json()},
          {"trouble", or_null(trouble_of(peer.protection))},
          {"remedy", or_null(remedy_for(peer.protection))}};
}

/// The peers are in the order of their addresses.
handshake::Protection protection_of(const Snapshot::Device& device, const wire::AddressPair& ends) {
  const auto peer = std::ranges::lower_bound(device.peers, ends, {}, &handshake::PeerStatus::ends);
  if (peer != device.peers.end() && peer->ends == ends) return peer->protection;
  return device.keys.empty() ? handshake::Protection::none : handshake::Protection::handshake;
}

Json describe(const spray::ChannelStatus& channel, handshake::Protection protection,
              std::size_t core, bool with_paths) {
  const auto total = [&](auto spray::PathStatus::*field) {
    std::uint64_t sum = 0;
    for (const spray::PathStatus& path : channel.paths) sum += path.*field;
    return sum;
  };
  Json described{{"peer", channel.key.ends.peer.to_string()},
                 {"local", channel.key.ends.local.ip.to_string()},
                 {"core", core},
                 {"peer_core", channel.key.remote_core},
                 {"peer_frame_limit", channel.peer_frame_limit},
                 {"traffic_class", channel.key.traffic_class},
                 {"state", channel.open ? "open" : "greeting"},
                 {"protection", name_of(protection)},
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

Json describe_tenancy(const Snapshot::Device& device) {
  const std::optional<engine::Tenancy>& tenancy = device.config.tenancy;
  if (!tenancy) return nullptr;
  Json quotas = Json::object();
  for (const Snapshot::QuotaUse& quota : device.quotas) {
    quotas[quota.name] = {{"used", quota.used},
                          {"limit", quota.limit != Quota::unlimited ? Json(quota.limit) : Json()},
                          {"refusals", quota.refusals}};
  }
  const std::optional<BitRate>& limit = tenancy->rate_limit;
  return {{"port", device.parent},
          {"weight", device.config.weight},
          {"rate_limit_bits_per_s", limit ? Json(limit->bits_per_second()) : Json()},
          {"quotas", std::move(quotas)}};
}

Json describe_settings(const engine::DeviceConfig& config, const net::LinkState& link) {
  return {{"dpdk", config.dpdk_port.empty() ? Json() : Json(config.dpdk_port)},
          {"channel_congestion", config.channel_controller.name},
          {"plain_congestion", config.plain_controller.name},
          {"rate_bits_per_s", link.rate.bits_per_second()},
          {"is_rate_assumed", link.is_rate_assumed},
          {"round_trip_ns", config.min_round_trip.count()},
          {"source_ports", config.paths.pinned_ports.size()},
          {"dscp", config.dscp},
          {"cnp_dscp", config.cnp_dscp}};
}

Json describe(const std::vector<net::Diagnosis>& diagnoses) {
  Json all = Json::array();
  for (const auto& [age, text] : diagnoses)
    all.push_back({{"age_ns", age.count()}, {"text", text}});
  return all;
}

Json describe(const Snapshot::Device& device, bool with_paths) {
  Json channels = Json::array();
  Json cores = Json::array();
  Json totals = Json::object();
  for (const Snapshot::Slice& slice : device.slices) {
    for (const spray::ChannelStatus& channel : slice.channels)
      channels.push_back(
          describe(channel, protection_of(device, channel.key.ends), cores.size(), with_paths));
    for (const auto& [name, value] : slice.counters)
      totals[name] = totals.value(name, std::uint64_t{0}) + value;
    cores.push_back({{"queue_pairs", slice.qps}, {"counters", to_object(slice.counters)}});
  }
  totals.update(to_object(device.link_counters));
  Json keys = Json::array();
  for (const wire::KeyId id : device.keys) keys.push_back(to_string(id));
  Json peers = Json::array();
  for (const handshake::PeerStatus& peer : device.peers) peers.push_back(describe(peer));
  const engine::DeviceConfig& config = device.config;
  const net::LinkState& link = device.link.state;
  const auto addresses = device.link.gids.addresses();
  return {{"name", config.name},
          {"address", addresses.empty() ? "" : addresses.front().ip.to_string()},
          {"interface", link.interface},
          {"state", link.is_up ? "up" : "down"},
          {"trouble", link.trouble ? Json(link.trouble->cause) : Json()},
          {"remedy", link.trouble ? Json(link.trouble->remedy) : Json()},
          {"mtu", transport::mtu_bytes(link.mtu)},
          {"frame_limit", link.frame_limit},
          {"driver", config.driver},
          {"hugepages", config.has_hugepages},
          {"udp_port", config.udp_port},
          {"sees_ipv4_identification", config.sees_ipv4_identification},
          {"transport", config.spray ? "auto" : "plain"},
          {"settings", describe_settings(config, link)},
          {"diagnoses", describe(device.diagnoses)},
          {"keys", std::move(keys)},
          {"tenant", describe_tenancy(device)},
          {"gids", describe(device.link.gids)},
          {"multicast_groups", device.multicast_groups},
          {"counters", std::move(totals)},
          {"cores", std::move(cores)},
          {"peers", std::move(peers)},
          {"channels", std::move(channels)}};
}

Json describe(const Snapshot::Client& client, bool with_qps) {
  Json described{{"pid", client.process},
                 {"command", client.command},
                 {"on_host", client.is_hosts},
                 {"device", client.device},
                 {"copy_method", client.copy_method},
                 {"regions", client.regions},
                 {"queue_pairs", client.qps.size()},
                 {"sprayed_queue_pairs",
                  std::ranges::count_if(client.qps, &engine::QueuePairStatus::is_sprayed)}};
  if (!with_qps) return described;
  Json& list = described["queue_pair_list"] = Json::array();
  for (const engine::QueuePairStatus& qp : client.qps) list.push_back(describe(qp));
  return described;
}

Json describe(const Snapshot::ConnectionManager& cm) {
  Json described{{"channels", cm.channels},
                 {"ids", cm.ids},
                 {"listeners", cm.listeners},
                 {"connections", cm.connections}};
  described.update(to_object(cm.counters));
  return described;
}

Json describe(const Snapshot& snapshot) {
  Json cores = Json::array();
  for (const auto& [messages, max_time] : snapshot.cores)
    cores.push_back({{"control_messages", messages}, {"max_control_message_ns", max_time.count()}});
  Json devices = Json::array();
  for (const Snapshot::Device& device : snapshot.devices)
    devices.push_back(describe(device, snapshot.lists_paths));
  Json clients = Json::array();
  for (const Snapshot::Client& client : snapshot.clients)
    clients.push_back(describe(client, snapshot.lists_qps));
  return {{"version", 1},
          {"engine_pid", snapshot.process},
          {"engine_heap_bytes", snapshot.heap_bytes},
          // Two machines have the same numbers for their first namespaces.
          {"network_namespace", snapshot.is_for_host ? 0 : os::network_namespace()},
          {"cores", std::move(cores)},
          {"devices", std::move(devices)},
          {"clients", std::move(clients)},
          {"clients_opened", snapshot.opened},
          {"cm", describe(snapshot.cm)},
          {"fabric", snapshot.fabric ? to_object(*snapshot.fabric) : Json::object()}};
}

/// A name may hold any bytes.
std::string text_of(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// Adds each number to the one in the same place, however deep.
void add(Json& sum, const Json& counts) {
  const Json numbers = counts.flatten();
  for (const auto& [place, count] : numbers.items()) {
    if (!count.is_number()) continue;
    Json& total = sum[Json::json_pointer{place}];
    total = (total.is_number() ? total.get<std::uint64_t>() : 0) + count.get<std::uint64_t>();
  }
}

void append(Json& list, const Json& more) { list.insert(list.end(), more.begin(), more.end()); }

void add_engine(Json& sum, const Json& engine) {
  for (const char* name : {"engine_heap_bytes", "clients_opened", "cm", "fabric"})
    add(sum[name], engine.at(name));
  for (const char* name : {"cores", "clients"}) append(sum[name], engine.at(name));
  if (sum["devices"].empty()) {
    sum["devices"] = engine.at("devices");
    return;
  }
  for (std::size_t index = 0; index < sum["devices"].size(); ++index) {
    Json& device = sum["devices"][index];
    const Json& part = engine.at("devices").at(index);
    for (const char* name : {"multicast_groups", "counters", "cores"})
      add(device[name], part.at(name));
    for (const char* name : {"peers", "channels"}) append(device[name], part.at(name));
  }
}

}  // namespace

std::string to_json(const Snapshot& snapshot) { return text_of(describe(snapshot)); }

std::string as_ended(const std::string& json) {
  Json ended = Json::parse(json);
  ended["clients"].clear();
  ended["engine_heap_bytes"] = 0;
  ended["cm"].update(describe(Snapshot::ConnectionManager{}));
  return text_of(ended);
}

std::string sum_of(std::span<const std::string> jsons) {
  Json sum = describe(Snapshot{});
  sum.erase("network_namespace");
  for (const std::string& json : jsons) add_engine(sum, Json::parse(json));
  return text_of(sum);
}

}  // namespace spindrift::monitor
