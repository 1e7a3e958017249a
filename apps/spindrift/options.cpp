#include "options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/quantity.hpp"
#include "fabric/trunk.hpp"
#include "transport/attributes.hpp"
#include "values.hpp"

namespace spindrift::app {
namespace {

using fabric::Conditions;

constexpr std::uint32_t most_paths = 4096;
constexpr Duration longest_delay = 10s;

LabOption time_option(const char* name, const char* meaning, Duration Conditions::*field) {
  return {name, "TIME", meaning, "a time from 0 to 10s with its unit (ns, us, ms, s), such as 20us",
          [field](LabOptions& options, const std::string& text) {
            options.conditions.*field = parse_duration(text).value_or(Duration::max());
            return options.conditions.*field <= longest_delay;
          }};
}

LabOption chance_option(const char* name, const char* meaning, double Conditions::*field) {
  return {name, "P%", meaning, "a percentage from 0% to 100%, such as 1% or 0.5%",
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
  options.conditions.rate = parse_link_rate(text);
  return options.conditions.rate.has_value();
}

bool read_failure(LabOptions& options, const std::string& text) {
  const std::size_t at = text.find('@');
  if (at == std::string::npos) return false;
  const auto path = parse_count(text.substr(0, at));
  const auto time = parse_duration(text.substr(at + 1));
  if (!path || !time || *path >= most_paths) return false;
  options.conditions.failures.push_back({static_cast<std::uint32_t>(*path), *time});
  return true;
}

bool read_mtu(LabOptions& options, const std::string& text) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    options.mtu = mtu;
    if (parse_count(text) == transport::mtu_bytes(mtu)) return true;
  }
  return false;
}

bool read_algorithm(LabOptions& options, const std::string& text) {
  options.create_controller = find_algorithm(text);
  return options.create_controller != nullptr;
}

}  // namespace

const std::vector<LabOption>& lab_options() {
  static const std::vector<LabOption> all{
      count_option<LabOptions>("--hosts", "Number of devices (2)", 1, fabric::Trunk::most_hosts,
                               &LabOptions::hosts),
      count_option<LabOptions>(
          "--paths", "Paths between any two hosts (16)", 1, most_paths,
          [](LabOptions & options) -> auto& { return options.conditions.paths; }),
      {"--rate", "RATE", "Speed of each host's link (unlimited)", link_rates, read_rate},
      time_option("--delay", "One-way delay", &Conditions::delay),
      time_option("--jitter", "Up to this much more delay, which reorders across paths",
                  &Conditions::jitter),
      chance_option("--loss", "Share of frames dropped", &Conditions::loss),
      chance_option("--duplicate", "Share of frames delivered twice", &Conditions::duplication),
      chance_option("--corrupt", "Share of frames with a flipped bit", &Conditions::corruption),
      {"--fail-path", "N@TIME", "Path N drops everything from TIME on; may be repeated",
       "a path number and a time, such as 3@2s", read_failure},
      {"--seed", "N", "Seed of the fabric's chances (random)", "a whole number from 0 to 2^64 - 1",
       [](LabOptions& options, const std::string& text) {
         options.seed = parse_count(text);
         return options.seed.has_value();
       }},
      {"--mtu", "N", "RoCE MTU (4096)", "256, 512, 1024, 2048 or 4096", read_mtu},
      {"--transport", "auto|plain", "Spray where the peer can, or only standard RoCEv2 (auto)",
       "auto or plain",
       [](LabOptions& options, const std::string& text) {
         options.spray = text == "auto";
         return options.spray || text == "plain";
       }},
      {"--cc", "NAME", "Congestion control (nscc when sprayed, dcqcn when plain)",
       algorithm_names(), read_algorithm},
      file_option("--pcap", "Record every frame, as sent", &LabOptions::pcap_file),
      file_option("--stats", "Write the JSON of `stat` at exit", &LabOptions::stats_file),
  };
  return all;
}

void check_together(const LabOptions& options) {
  const Conditions& conditions = options.conditions;
  for (const fabric::PathFailure& failure : conditions.failures) {
    if (failure.path >= conditions.paths) {
      throw UsageError{fmt::format("--fail-path: there is no path {}; expected 0 to {}",
                                   failure.path, conditions.paths - 1)};
    }
  }
  if (!options.pcap_file.empty() && options.pcap_file == options.stats_file) {
    throw UsageError{"--stats: it names the same file as --pcap; expected another file"};
  }
}

}  // namespace spindrift::app
