#include "sim/scenario_keys.hpp"

#include <bit>
#include <iterator>
#include <sstream>

#include "base/limits.hpp"
#include "config/toml_file.hpp"
#include "node/config/transport_keys.hpp"

namespace spindrift::app::simulator {
namespace {

using fabric::Depth;
using fabric::Switching;
using fabric::Topology;
using sim::Traffic;

constexpr std::uint32_t max_hosts = 16384;
constexpr std::uint32_t max_ports = 1024;

std::optional<std::string> any_text(const std::string& text) { return text; }

std::optional<std::uint64_t> parse_bytes(const std::string& text) {
  const auto size = parse_size(text);
  return size && *size >= 1 && *size <= limits::message_size ? size : std::nullopt;
}
constexpr const char* byte_counts = "bytes from 1 to 2G, such as 2000000 or 64K";

std::optional<std::uint64_t> parse_block(const std::string& text) {
  const auto size = parse_bytes(text);
  return size && std::has_single_bit(*size) ? size : std::nullopt;
}

std::optional<Depth> parse_depth(const std::string& text) {
  if (const auto bytes = parse_size(text))
    return Depth{static_cast<double>(*bytes), Depth::Unit::bytes};
  if (!config::lower_case(text).ends_with("bdp")) return {};
  const auto count = parse_number(text.substr(0, text.size() - 3));
  return count && *count <= 1e6 ? std::optional{Depth{*count}} : std::nullopt;
}

std::optional<std::vector<std::uint32_t>> parse_hosts(const std::string& text) {
  std::vector<std::uint32_t> hosts;
  for (const std::string& item : config::items_of(text)) {
    const std::vector<std::string> ends = config::items_of(item, '-');
    const auto first = parse_count(ends.front());
    const auto last = parse_count(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= max_hosts ||
        hosts.size() > max_hosts) {
      return {};
    }
    for (std::uint64_t host = *first; host <= *last; ++host)
      hosts.push_back(static_cast<std::uint32_t>(host));
  }
  return hosts;
}
constexpr const char* host_lists = R"(hosts' numbers, such as 3, "1-16" or "0, 4-7")";

constexpr const char* distributions =
    "sizes in bytes, each with the share of flows up to it, rising to 100%, such as "
    "[[1000, \"0%\"], [5000, \"80%\"], [\"1M\", \"100%\"]]";

/// Published ones end at 1 or at 100, and either will do.
std::optional<std::vector<sim::SizeShare>> parse_sizes(const std::vector<std::string>& cells) {
  if (cells.empty() || cells.size() % 2 != 0) return {};
  const double whole = parse_number(cells.back()).value_or(0);
  if (whole != 1 && whole != 100) return {};
  std::vector<sim::SizeShare> points{{}};
  for (std::size_t at = 0; at < cells.size(); at += 2) {
    const auto size = parse_size(cells[at]);
    const auto share = parse_number(cells[at + 1]);
    if (!size || !share || *size > limits::message_size) return {};
    const sim::SizeShare point{static_cast<double>(*size),
                               *share / (cells[at + 1].ends_with('%') ? 1 : whole)};
    if (point.size < points.back().size || point.share < points.back().share) return {};
    points.push_back(point);
  }
  return std::vector(points.begin() + 1, points.end());
}

bool read_sizes_file(TrafficTable& table, const std::string& name) {
  std::string text = config::read_text_file(table.directory / name, "sizes_file");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::ranges::replace_if(
      text, [](char letter) { return letter == ',' || letter == ';' || letter == '"'; }, ' ');
  std::vector<std::string> cells;
  const char line_end = text.find('\n') != std::string::npos ? '\n' : '\r';
  int line = 0;
  for (const std::string& row : config::items_of(text, line_end)) {
    std::istringstream words{row.substr(0, row.find('#'))};
    const std::vector<std::string> pair{std::istream_iterator<std::string>{words}, {}};
    ++line;
    if (pair.empty()) continue;
    if (pair.size() != 2 || !parse_size(pair.front()) || !parse_number(pair.back()))
      throw BadValue{fmt::format("{}:{}: bad line", name, line),
                     "a size and a share, or a # comment"};
    cells.insert(cells.end(), pair.begin(), pair.end());
  }
  table.sizes = parse_sizes(cells).value_or(std::vector<sim::SizeShare>{});
  return !table.sizes.empty();
}

template <auto Member>
auto& of_topology(FabricTable& table) {
  return table.topology.*Member;
}

template <auto Member>
auto& of_switching(FabricTable& table) {
  return table.switching.*Member;
}

config::Key<FabricTable> depth_key(const char* name, auto field) {
  return config::parsed_key<FabricTable>(
      name, field, R"(bytes or bandwidth-delay products, such as "200K" or "5 BDP")", parse_depth);
}

}  // namespace

const config::Keys<TopTable>& top_keys() {
  using T = TopTable;
  static const config::Keys<T> all{
      {"version", std::to_string(scenario_version),
       [](T& /*table*/, const std::string& text) { return parse_count(text) == scenario_version; }},
      config::parsed_key<T>("description", &T::description, "a text", any_text),
      config::parsed_key<T>("seed", &T::seed, "a whole number from 0 to 2^64 - 1", parse_count),
      config::time_key<T>("duration", &T::duration, "1us", "100s"),
      config::time_key<T>("warm_up", &T::warm_up, "0", "100s"),
  };
  return all;
}

const config::Keys<FabricTable>& fabric_keys() {
  using T = FabricTable;
  static const config::Keys<T> all{
      config::choice_key<T>("topology", of_topology<&Topology::kind>, config::topologies()),
      config::number_key<T>("hosts", of_topology<&Topology::hosts>, 2, max_hosts),
      config::number_key<T>("hosts_per_leaf", of_topology<&Topology::hosts_per_leaf>, 1, max_ports),
      config::number_key<T>("leaves_per_pod", of_topology<&Topology::leaves_per_pod>, 1, max_ports),
      config::number_key<T>("spines_per_pod", of_topology<&Topology::spines_per_pod>, 1, max_ports),
      config::number_key<T>("cores_per_spine", of_topology<&Topology::cores_per_spine>, 1,
                            max_ports),
      config::parsed_key<T>("rate", &T::rate, config::link_rates, config::parse_link_rate),
      config::parsed_key<T>("switch_rate", &T::switch_rate, config::link_rates,
                            config::parse_link_rate),
      config::time_key<T>("delay", &T::delay, "0", "100ms"),
      config::time_key<T>("jitter", &T::jitter, "0", "100ms"),
      config::parsed_key<T>("loss", &T::loss, config::percentages, parse_percentage),
      depth_key("queue", of_switching<&Switching::queue>),
      config::parsed_key<T>("buffer", of_switching<&Switching::buffer>, byte_counts, parse_bytes),
      config::switch_key<T>("ecn", of_switching<&Switching::ecn>),
      depth_key("mark_from", of_switching<&Switching::mark_from>),
      depth_key("mark_to", of_switching<&Switching::mark_to>),
      config::parsed_key<T>("mark_chance", of_switching<&Switching::mark_chance>,
                            config::percentages, parse_percentage),
      config::switch_key<T>("pfc", of_switching<&Switching::pfc>),
      depth_key("pause_from", of_switching<&Switching::pause_from>),
      config::switch_key<T>("telemetry", of_switching<&Switching::telemetry>),
  };
  return all;
}

const config::Keys<HostsTable>& hosts_keys() {
  using T = HostsTable;
  static const config::Keys<T> all = node::with_transport_keys<T>({
      config::choice_key<T>(
          "mtu", [](T & table) -> auto& { return table.device.link_state.mtu; }, config::mtus()),
      config::time_key<T>("round_trip", &T::round_trip, "1us", "1s"),
  });
  return all;
}

const config::Keys<TrafficTable>& traffic_keys() {
  using T = TrafficTable;
  using enum Traffic::Pattern;
  static const config::Keys<T> all{
      config::parsed_key<T>("name", &T::name, "a text", any_text),
      config::choice_key<T, Traffic::Pattern>("pattern", &T::pattern,
                                              {{"pairs", pairs},
                                               {"incast", incast},
                                               {"permutation", permutation},
                                               {"all-to-all", all_to_all},
                                               {"ring-allreduce", ring_allreduce},
                                               {"poisson", poisson}}),
      config::parsed_key<T>("from", &T::from, host_lists, parse_hosts, config::Form::joined),
      config::parsed_key<T>("to", &T::to, host_lists, parse_hosts, config::Form::joined),
      config::parsed_key<T>("size", &T::size, byte_counts, parse_bytes),
      config::parsed_key<T>("messages", &T::messages, "a number, or \"unlimited\"",
                            [](const std::string& text) {
                              return config::lower_case(text) == "unlimited" ? Traffic::unlimited
                                                                             : parse_count(text);
                            }),
      config::number_key<T>("depth", &T::depth, 1, 1024),
      config::number_key<T>("connections", &T::connections, 1, 1024),
      config::time_key<T>("interval", &T::interval, "10ns", "100s"),
      config::time_key<T>("start", &T::start, "0", "100s"),
      config::time_key<T>("stop", &T::stop, "0", "100s"),
      config::parsed_key<T>("weight", &T::weight, config::weights, config::parse_weight),
      config::choice_key<T, bool>("service", &T::is_srd, {{"rc", false}, {"srd", true}}),
      config::parsed_key<T>("reads", &T::reads, config::percentages, parse_percentage),
      config::parsed_key<T>("block", &T::block, "a power of two up to 2G, such as 4K", parse_block),
      config::parsed_key<T>("load", &T::load, config::percentages, parse_percentage),
      config::parsed_key<T>(
          "sizes", &T::sizes, distributions,
          [](const std::string& text) { return parse_sizes(config::items_of(text)); },
          config::Form::joined),
      {"sizes_file", "a file of sizes and shares that both rise, to 1 or 100", read_sizes_file},
  };
  return all;
}

const config::Keys<FaultTable>& fault_keys() {
  using T = FaultTable;
  static const config::Keys<T> all{
      config::parsed_key<T>("link", &T::cable, "two nodes, such as \"leaf0-spine3\"",
                            fabric::Cable::parse),
      config::time_key<T>("from", &T::from, "0", "100s"),
      config::time_key<T>("until", &T::until, "0", "100s"),
      config::parsed_key<T>("loss", &T::loss, config::percentages, parse_percentage),
      config::parsed_key<T>("rate", &T::rate, config::link_rates, config::parse_link_rate),
      config::time_key<T>("added_delay", &T::added_delay, "0", "100ms"),
  };
  return all;
}

}  // namespace spindrift::app::simulator
