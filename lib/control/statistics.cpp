#include "control/statistics.hpp"

#include <malloc.h>

#include <nlohmann/json.hpp>

namespace spindrift::control {
namespace {

using Json = nlohmann::ordered_json;

template <class... Counters>
Json to_object(const Counters&... counters) {
  Json object = Json::object();
  (counters.for_each([&](const char* name, const auto& value) { object[name] = value; }), ...);
  return object;
}

Json describe(const spray::ChannelStatus& channel) {
  return {
      {"peer", channel.key.peer.to_string()},        {"traffic_class", channel.key.traffic_class},
      {"state", channel.open ? "open" : "greeting"}, {"window_bytes", channel.window},
      {"round_trip_ns", channel.round_trip.count()}, {"paths_used", channel.paths_used},
      {"paths_retired", channel.paths_retired}};
}

Json describe(const engine::Device& device) {
  const engine::DeviceConfig& config = device.config();
  Json channels = Json::array();
  for (const auto& channel : device.endpoint().status()) channels.push_back(describe(channel));
  return {{"name", config.name},
          {"address", config.address.to_string()},
          {"mtu", transport::mtu_bytes(config.mtu)},
          {"transport", config.spray ? "auto" : "plain"},
          {"multicast_groups", device.groups().size()},
          {"counters", to_object(device.port_counters(), device.transport_counters(),
                                 device.endpoint().counters())},
          {"channels", std::move(channels)}};
}

Json describe(const Client& client) {
  const engine::Session& session = client.session();
  std::size_t sprayed = 0;
  session.queue_pairs().for_each([&](const engine::OpenQueuePair& queue_pair) {
    if (queue_pair.get().is_sprayed()) ++sprayed;
  });
  return {{"pid", client.process()},
          {"device", session.device().config().name},
          {"copy_method", session.memory().method()},
          {"regions", session.memory().keys().region_count()},
          {"queue_pairs", session.queue_pairs().size()},
          {"sprayed_queue_pairs", sprayed}};
}

}  // namespace

std::string statistics_json(const engine::Engine& engine, const Server& server,
                            const fabric::Counters& fabric) {
  Json devices = Json::array();
  for (const auto& device : engine.devices()) devices.push_back(describe(*device));
  Json clients = Json::array();
  for (const Client* client : server.clients()) clients.push_back(describe(*client));
  const cm::Manager& manager = engine.core().cm;
  Json connections{{"channels", server.cm_channel_count()},
                   {"ids", manager.identifier_count()},
                   {"listeners", manager.listener_count()},
                   {"connections", manager.connection_count()}};
  connections.update(to_object(manager.counters()));
  const struct mallinfo2 heap = ::mallinfo2();
  const Json all{{"version", 1},
                 {"engine_pid", ::getpid()},
                 {"engine_heap_bytes", heap.uordblks + heap.hblkhd},
                 {"devices", std::move(devices)},
                 {"clients", std::move(clients)},
                 {"clients_opened", server.opened()},
                 {"cm", std::move(connections)},
                 {"fabric", to_object(fabric)}};
  return all.dump(2) + "\n";
}

}  // namespace spindrift::control
