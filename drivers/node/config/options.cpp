#include "node/config/options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/values.hpp"
#include "fabric/trunk.hpp"
#include "node/config/algorithm_choice.hpp"
#include "transport/attributes.hpp"

namespace spindrift::node {
namespace {

using fabric::Conditions;

constexpr std::uint32_t max_paths = 4096;
constexpr Duration max_delay = 10s;

LabOption time_option(const char* name, const char* meaning, Duration Conditions::*field) {
  return {name, "TIME", meaning, "a time from 0 to 10s with its unit (ns, us, ms, s), such as 20us",
          [field](LabOptions& options, const std::string& text) {
            options.conditions.*field = parse_duration(text).value_or(Duration::max());
            return options.conditions.*field <= max_delay;
          }};
}

LabOption chance_option(const char* name, const char* meaning, double Conditions::*field) {
  return {name, "P%", meaning, config::percentages,
          [field](LabOptions& options, const std::string& text) {
            const auto chance = parse_percentage(text);
            options.conditions.*field = chance.value_or(0);
            return chance.has_value();
          }};
}

LabOption file_option(const char* name, const char* meaning, std::string LabOptions::*field) {
  return {name, "FILE", meaning, "the name of a file to write",
          [field](LabOptions& options, const std::string& text) {
            options.*field = text;
            return !text.empty() && !text.starts_with("--");
          }};
}

bool read_rate(LabOptions& options, const std::string& text) {
  options.conditions.rate = config::parse_link_rate(text);
  return options.conditions.rate.has_value();
}

bool read_failure(LabOptions& options, const std::string& text) {
  const std::size_t at = text.find('@');
  if (at == std::string::npos) return false;
  const auto path = parse_count(text.substr(0, at));
  const auto time = parse_duration(text.substr(at + 1));
  if (!path || !time || *path >= max_paths) return false;
  options.conditions.failures.push_back({static_cast<std::uint32_t>(*path), *time});
  return true;
}

/// "LINK@TIME" for a dead link, or with "=RATE" for a slow one.
bool read_link_fault(LabOptions& options, const std::string& text, bool is_slow) {
  const std::vector<std::string> sides = config::items_of(text, '=');
  const std::vector<std::string> parts = config::items_of(sides.front(), '@');
  const auto cable = fabric::Cable::parse(parts.front());
  const auto time = parse_duration(parts.back());
  const auto rate = config::parse_link_rate(sides.back());
  if (sides.size() != (is_slow ? 2 : 1) || parts.size() != 2 || !cable || !time ||
      rate.has_value() != is_slow) {
    return false;
  }
  options.conditions.faults.push_back(
      {.cable = *cable, .from = *time, .loss = is_slow ? 0.0 : 1.0, .rate = rate});
  return true;
}

bool read_weights(LabOptions& options, const std::string& text) {
  options.weights.clear();
  for (const std::string& item : config::items_of(text))
    options.weights.push_back(config::parse_weight(item).value_or(0));
  return std::ranges::count(options.weights, 0) == 0;
}

void check_switches(const LabOptions& options) {
  for (const auto& [name, value] : options.typed) {
    const bool needs_rate =
        name == "--topology" || name == "--pfc" || name == "--fail-link" || name == "--slow-link";
    if (needs_rate && !options.conditions.rate)
      throw config::UsageError{name +
                               ": without a rate there are no switches; expected --rate too"};
  }
  const fabric::Topology topology = options.fabric().topology.completed();
  for (const fabric::LinkFault& fault : options.conditions.faults) {
    if (topology.has(fault.cable)) continue;
    throw config::UsageError{fmt::format(
        "{}: there is no link {}-{}; expected {}", fault.rate ? "--slow-link" : "--fail-link",
        name_of(fault.cable.lower), name_of(fault.cable.upper), config::links_of(topology))};
  }
}

}  // namespace

const std::vector<LabOption>& lab_options() {
  static const std::vector<LabOption> all{
      config::count_option<LabOptions>("--hosts", "Number of devices (2)", 1,
                                       fabric::Trunk::max_hosts, &LabOptions::hosts),
      config::count_option<LabOptions>(
          "--paths", "Paths between any two hosts (16)", 1, max_paths,
          [](LabOptions & options) -> auto& { return options.conditions.paths; }),
      {"--rate", "RATE", "Speed of each host's link (unlimited)", config::link_rates, read_rate},
      time_option("--delay", "One-way delay", &Conditions::delay),
      time_option("--jitter", "Up to this much more delay, which reorders across paths",
                  &Conditions::jitter),
      chance_option("--loss", "Share of frames dropped", &Conditions::loss),
      chance_option("--duplicate", "Share of frames delivered twice", &Conditions::duplication),
      chance_option("--corrupt", "Share of frames with a flipped bit", &Conditions::corruption),
      {"--fail-path", "N@TIME", "Path N drops everything from TIME on; may be repeated",
       "a path number and a time, such as 3@2s", read_failure},
      {"--topology", "NAME", "Switches between the hosts; --delay is then of each link",
       config::names_of(config::topologies()),
       [](LabOptions& options, const std::string& text) {
         return config::read_choice(options.conditions.topology.kind, config::topologies(), text);
       }},
      {"--pfc", config::switch_placeholder, "Switches pause their neighbours, and drop nothing",
       "no value",
       [](LabOptions& options, const std::string& /*on*/) {
         options.conditions.switching.pfc = true;
         return true;
       }},
      {"--fail-link", "LINK@TIME", "The link drops everything from TIME on; may be repeated",
       "a link and a time, such as leaf0-spine1@2s",
       [](LabOptions& options, const std::string& text) {
         return read_link_fault(options, text, false);
       }},
      {"--slow-link", "LINK@TIME=RATE", "The link has that rate from TIME on; may be repeated",
       "a link, a time and a rate, such as leaf0-spine1@2s=1G",
       [](LabOptions& options, const std::string& text) {
         return read_link_fault(options, text, true);
       }},
      {"--seed", "N", "Seed of the fabric's chances (random)", "a whole number from 0 to 2^64 - 1",
       [](LabOptions& options, const std::string& text) {
         options.seed = parse_count(text);
         return options.seed.has_value();
       }},
      {"--mtu", "N", "RoCE MTU (4096)", config::names_of(config::mtus()),
       [](LabOptions& options, const std::string& text) {
         return config::read_choice(options.mtu, config::mtus(), text);
       }},
      {"--transport", "auto|plain", "Spray where the peer can, or only standard RoCEv2 (auto)",
       "auto or plain",
       [](LabOptions& options, const std::string& text) {
         options.spray = text == "auto";
         return options.spray || text == "plain";
       }},
      {"--cc", "NAME",
       "Congestion control, or a plug-in's path, then any ,PARAMETER=VALUE (nscc; dcqcn when "
       "plain)",
       accepted_algorithms(),
       [](LabOptions& options, const std::string& text) {
         options.algorithm = choose_algorithm(text);
         return true;
       },
       [](const std::string& text) {
         return names_plugin(text) ? anchored(text, std::filesystem::current_path()) : text;
       }},
      {"--weights", "W0,W1,...", "Each host's weight under ufab (1)",
       fmt::format("for each host {}, such as 1,3", config::weights), read_weights},
      {"--path-policy", "NAME", "How packets are spread over paths (adaptive)",
       config::names_of(config::path_policies()),
       [](LabOptions& options, const std::string& text) {
         return config::read_choice(options.paths.policy, config::path_policies(), text);
       }},
      {"--source-ports", "P0,P1,...", "The only UDP source ports to use", config::source_ports,
       [](LabOptions& options, const std::string& text) {
         options.paths.pinned_ports =
             config::parse_source_ports(text).value_or(std::vector<std::uint16_t>{});
         return !options.paths.pinned_ports.empty();
       }},
      file_option("--pcap", "Record every frame, as sent", &LabOptions::pcap_file),
      file_option("--stats", "Write the JSON of `stat` at exit", &LabOptions::stats_file),
  };
  return all;
}

fabric::Conditions LabOptions::fabric() const {
  Conditions whole = conditions;
  whole.topology.hosts = hosts;
  // Twice what each host sends in a frame's time of flight leaves room for acknowledgements.
  const Duration flight = whole.base_round_trip() / 2 + whole.jitter;
  const double frames = 2.0 * hosts * whole.rate.value_or(unlimited_rate).bytes_in(flight) /
                        transport::mtu_bytes(mtu);
  whole.capacity =
      static_cast<std::size_t>(std::min<double>(Conditions::usual_capacity + frames, max_capacity));
  return whole;
}

void check_together(const LabOptions& options) {
  check_switches(options);
  if (options.paths.lacks_ports())
    throw config::UsageError{"--path-policy: no ports to pin; expected --source-ports too"};
  if (!options.weights.empty() && options.weights.size() != options.hosts) {
    throw config::UsageError{fmt::format("--weights: {} for {} hosts; expected one for each",
                                         options.weights.size(), options.hosts)};
  }
  const Conditions& conditions = options.conditions;
  for (const fabric::PathFailure& failure : conditions.failures) {
    if (failure.path >= conditions.paths) {
      throw config::UsageError{fmt::format("--fail-path: there is no path {}; expected 0 to {}",
                                           failure.path, conditions.paths - 1)};
    }
  }
  if (!options.pcap_file.empty() && options.pcap_file == options.stats_file) {
    throw config::UsageError{"--stats: it names the same file as --pcap; expected another file"};
  }
}

}  // namespace spindrift::node
