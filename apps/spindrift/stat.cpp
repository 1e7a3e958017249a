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

std::string as_table(const Json& all) {
  std::string table;
  for (const Json& device : all.at("devices")) {
    table += fmt::format("{}: {}, MTU {}, transport {}, {} on {}\n{}", text(device.at("name")),
                         text(device.at("address")), text(device.at("mtu")),
                         text(device.at("transport")), text(device.at("state")),
                         text(device.at("interface")), nonzero(device.at("counters")));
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

std::string stat_report(bool as_json) {
  queue::Connection engine = connect_to_engine();
  const std::string json = read_statistics(engine);
  return as_json ? json : as_table(Json::parse(json));
}

}  // namespace spindrift::app
