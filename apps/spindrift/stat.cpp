#include "stat.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "control/run_directory.hpp"

namespace spindrift::app {
namespace {

using Json = nlohmann::ordered_json;

std::string text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string nonzero(const Json& counters) {
  std::string lines;
  for (const auto& [name, value] : counters.items()) {
    if (value.is_number() && value != 0)
      lines += fmt::format("  {:<32}{:>16}\n", name, text(value));
  }
  return lines;
}

std::string describe_tenancy(const Json& tenant) {
  if (tenant.is_null()) return {};
  const Json& rate = tenant.at("rate_limit_bits_per_s");
  std::string lines = fmt::format(
      "  tenant on {}, weight {:g}{}\n", text(tenant.at("port")), tenant.at("weight").get<double>(),
      rate.is_null() ? "" : fmt::format(", up to {:g} Gbit/s", rate.get<double>() / 1e9));
  for (const auto& [name, quota] : tenant.at("quotas").items()) {
    if (quota.at("limit").is_null()) continue;
    lines += fmt::format("  {}: {} of {}, {} refused\n", name, text(quota.at("used")),
                         text(quota.at("limit")), text(quota.at("refusals")));
  }
  return lines;
}

std::string as_table(const Json& all) {
  std::string table;
  for (const Json& device : all.at("devices")) {
    table += fmt::format("{}: {}, MTU {}, transport {}, {} on {}\n{}", text(device.at("name")),
                         text(device.at("address")), text(device.at("mtu")),
                         text(device.at("transport")), text(device.at("state")),
                         text(device.at("interface")), nonzero(device.at("counters")));
    table += describe_tenancy(device.value("tenant", Json{}));
    const Json& cores = device.at("cores");
    for (std::size_t core = 0; cores.size() > 1 && core < cores.size(); ++core) {
      const Json& counters = cores[core].at("counters");
      table +=
          fmt::format("  core {}: {} queue pairs, {} packets sent, {} received, {} handed over\n",
                      core, text(cores[core].at("queue_pairs")), text(counters.at("tx_packets")),
                      text(counters.at("rx_packets")), text(counters.at("handed_over")));
    }
    for (const Json& channel : device.at("channels")) {
      table += fmt::format(
          "  channel to {}: {}, window {} B, round trip {:.1f} us, {} paths used, {} retired\n",
          text(channel.at("peer")), text(channel.at("state")), text(channel.at("window_bytes")),
          channel.at("round_trip_ns").get<double>() / 1000, text(channel.at("paths_used")),
          text(channel.at("paths_retired")));
    }
  }
  for (const Json& client : all.at("clients")) {
    table +=
        fmt::format("process {} on {}: {} queue pairs ({} sprayed), {} regions, copies by {}\n",
                    text(client.at("pid")), text(client.at("device")),
                    text(client.at("queue_pairs")), text(client.at("sprayed_queue_pairs")),
                    text(client.at("regions")), text(client.at("copy_method")));
  }
  for (const char* section : {"cm", "fabric"}) {
    const std::string counters = nonzero(all.at(section));
    if (!counters.empty()) table += fmt::format("{}\n{}", section, counters);
  }
  return table;
}

/// Each number to the one in the same place, however deep.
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
  append(sum["clients"], engine.at("clients"));
  if (sum["devices"].empty()) {
    sum["devices"] = engine.at("devices");
    return;
  }
  for (std::size_t index = 0; index < sum["devices"].size(); ++index) {
    Json& device = sum["devices"][index];
    const Json& part = engine.at("devices").at(index);
    for (const char* name : {"multicast_groups", "counters", "cores"})
      add(device[name], part.at(name));
    append(device["channels"], part.at("channels"));
  }
}

/// Null for one that was killed before it had left any.
Json statistics_of_hosted(const std::filesystem::path& engine) {
  try {
    queue::Connection live{engine.string()};
    return Json::parse(read_statistics(live));
  } catch (const std::system_error&) {
    const std::string last = HostedDirectory::last_statistics(engine);
    if (last.empty()) return {};
    Json ended = Json::parse(last);
    ended["clients"].clear();
    ended["engine_heap_bytes"] = 0;
    for (const char* name : {"channels", "ids", "listeners", "connections"}) ended["cm"][name] = 0;
    return ended;
  }
}

queue::Connection connect_to_engine() {
  const std::string directory = control::run_directory();
  try {
    return queue::Connection{directory};
  } catch (const std::system_error& error) {
    throw std::runtime_error(
        fmt::format("no engine answers in {} ({}); start `spindrift daemon`, use stat under "
                    "`spindrift run` or `spindrift lab`, or set {}",
                    directory, error.code().message(), queue::run_directory_variable));
  }
}

}  // namespace

std::string read_statistics(queue::Connection& engine) {
  engine.call(queue::ReadStatistics{});
  return os::read_all(engine.take_descriptor(0).get());
}

std::string read_statistics(const HostedDirectory& lab) {
  Json sum{{"version", 1},
           {"engine_pid", 0},
           {"engine_heap_bytes", 0},
           {"devices", Json::array()},
           {"clients", Json::array()},
           {"clients_opened", Json::object()},
           {"cm", Json::object()},
           {"fabric", Json::object()}};
  for (const std::filesystem::path& engine : lab.engines()) {
    if (const Json part = statistics_of_hosted(engine); !part.is_null()) add_engine(sum, part);
  }
  return sum.dump(2) + "\n";
}

std::string stat_report(bool as_json) {
  std::string json;
  if (const HostedDirectory lab{control::run_directory()}; lab.is_in_use()) {
    json = read_statistics(lab);
  } else {
    queue::Connection engine = connect_to_engine();
    json = read_statistics(engine);
  }
  return as_json ? json : as_table(Json::parse(json));
}

}  // namespace spindrift::app
