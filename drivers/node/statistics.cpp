#include "node/statistics.hpp"

#include <nlohmann/json.hpp>

namespace spindrift::node {
namespace {

using Json = nlohmann::ordered_json;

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
Json statistics_of_in_process(const std::filesystem::path& engine,
                              const abi::ReadStatistics& wanted) {
  try {
    client::Connection live{engine.string()};
    return Json::parse(read_statistics(live, wanted));
  } catch (const std::system_error&) {
    const std::string last = InProcessDirectory::last_statistics(engine);
    if (last.empty()) return {};
    Json ended = Json::parse(last);
    ended["clients"].clear();
    ended["engine_heap_bytes"] = 0;
    for (const char* name : {"channels", "ids", "listeners", "connections"}) ended["cm"][name] = 0;
    return ended;
  }
}

}  // namespace

std::string read_statistics(client::Connection& engine, const abi::ReadStatistics& wanted) {
  engine.call(wanted);
  return os::read_all(engine.take_descriptor(0).get());
}

std::string read_statistics(const InProcessDirectory& lab, const abi::ReadStatistics& wanted) {
  Json sum{{"version", 1},
           {"engine_pid", 0},
           {"engine_heap_bytes", 0},
           {"devices", Json::array()},
           {"clients", Json::array()},
           {"clients_opened", Json::object()},
           {"cm", Json::object()},
           {"fabric", Json::object()}};
  for (const std::filesystem::path& engine : lab.engines()) {
    if (const Json part = statistics_of_in_process(engine, wanted); !part.is_null())
      add_engine(sum, part);
  }
  return sum.dump(2, ' ', true) + "\n";
}

}  // namespace spindrift::node
