#include "node/config/config_change.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/syntax.hpp"

namespace spindrift::node {
namespace {

/// Each is a key, and whether its value has stayed the same.
using Comparisons = std::initializer_list<std::pair<const char*, bool>>;

constexpr const char* until_restart = "what the daemon was started with, or else restart it";

std::vector<std::string> differing(Comparisons comparisons) {
  std::vector<std::string> keys;
  for (const auto& [key, is_same] : comparisons) {
    if (!is_same) keys.emplace_back(key);
  }
  return keys;
}

void require_same(const config::Origins& origins, Comparisons comparisons) {
  for (const std::string& key : differing(comparisons)) {
    origins.refuse(key, fmt::format("a change of `{}` needs a restart", key), until_restart);
  }
}

/// An algorithm does not show its parameters, so this goes by how it was chosen.
std::string spelling_of(const DeviceSettings& settings, const char* key,
                        const congestion::Algorithm& algorithm) {
  const auto given = settings.spellings.find(key);
  return config::lower_case(given != settings.spellings.end() ? given->second : algorithm.name);
}

void require_same_port(const DeviceSettings& running, const DeviceSettings& next) {
  const engine::DeviceConfig& was = running.device;
  const engine::DeviceConfig& is = next.device;
  require_same(next.origins, {{"name", was.name == is.name},
                              {"dpdk", running.dpdk == next.dpdk},
                              {"interface", running.interface == next.interface},
                              {"driver", running.driver == next.driver},
                              {"udp_port", was.udp_port == is.udp_port},
                              {"vf", running.vf == next.vf},
                              {"mtu", running.mtu == next.mtu},
                              {"round_trip", was.min_round_trip == is.min_round_trip},
                              {"transport", was.spray == is.spray},
                              {"cc", spelling_of(running, "cc", was.channel_controller) ==
                                         spelling_of(next, "cc", is.channel_controller)},
                              {"plain_cc", spelling_of(running, "plain_cc", was.plain_controller) ==
                                               spelling_of(next, "plain_cc", is.plain_controller)},
                              {"path_policy", was.paths.policy == is.paths.policy},
                              {"source_ports", was.paths.pinned_ports == is.paths.pinned_ports},
                              {"dscp", was.dscp == is.dscp},
                              {"cnp_dscp", was.cnp_dscp == is.cnp_dscp},
                              {"cnp_interval", was.cnp_interval == is.cnp_interval}});
}

void require_same_protection(const DeviceSettings& running, const DeviceSettings& next,
                             const Config& config) {
  const bool has_key = next.key_file.has_value();
  if (running.key_file.has_value() == has_key) return;
  const bool is_the_daemons = has_key && !next.origins.has("key_file");
  (is_the_daemons ? config.origins : next.origins)
      .refuse("key_file",
              fmt::format("turning encryption {} for {} needs a restart", has_key ? "on" : "off",
                          next.device.name),
              fmt::format("{} `key_file`, or else restart the daemon", has_key ? "no" : "a"));
}

}  // namespace

void require_no_restart(const Config& running, const Config& next) {
  require_same(next.origins, {{"run_directory", running.run_directory == next.run_directory},
                              {"cpus", running.cpus == next.cpus},
                              {"cores", running.cores == next.cores},
                              {"idle", running.idle == next.idle},
                              {"hugepages", running.hugepages == next.hugepages},
                              {"metrics", running.metrics == next.metrics}});
  if (next.devices.size() != running.devices.size()) {
    const bool has_more = next.devices.size() > running.devices.size();
    (has_more ? next.devices.back().origins : next.origins)
        .refuse("device",
                fmt::format("{} a [[device]] needs a restart", has_more ? "adding" : "removing"),
                until_restart);
  }
  for (std::size_t index = 0; index < next.devices.size(); ++index) {
    require_same_port(running.devices[index], next.devices[index]);
    require_same_protection(running.devices[index], next.devices[index], next);
  }
}

std::vector<std::string> changed_keys(const DeviceSettings& running, const DeviceSettings& next) {
  return differing({{"addresses", running.addresses == next.addresses},
                    {"rate", running.rate == next.rate},
                    {"key_file", running.key_file == next.key_file},
                    {"weight", running.device.weight == next.device.weight}});
}

std::vector<std::string> changed_keys(const TenantSettings& running, const TenantSettings& next) {
  const engine::Tenancy& was = running.tenancy;
  const engine::Tenancy& is = next.tenancy;
  return differing({{"addresses", std::ranges::is_permutation(was.addresses, is.addresses)},
                    {"user", running.user == next.user},
                    {"group", running.group == next.group},
                    {"key_file", running.key_file == next.key_file},
                    {"weight", running.weight == next.weight},
                    {"rate_limit", was.rate_limit == is.rate_limit},
                    {"max_queue_pairs", was.max_qps == is.max_qps},
                    {"max_regions", was.max_regions == is.max_regions},
                    {"max_ring_memory", was.max_ring_bytes == is.max_ring_bytes},
                    {"max_sockets", was.max_sockets == is.max_sockets},
                    {"vhost_user_socket", running.vhost_user_socket == next.vhost_user_socket},
                    {"dma_device", running.dma_device == next.dma_device}});
}

}  // namespace spindrift::node
