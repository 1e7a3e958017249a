#include "inspect/peer_check.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "inspect/silence_check.hpp"
#include "netlink/reachability.hpp"
#include "table.hpp"

namespace spindrift::app::inspect {
namespace {

using diagnostics::Peer;
using diagnostics::SurveyedPath;
using Paths = std::vector<SurveyedPath>;

constexpr double notable_loss = 0.01;

std::string time_of(Duration time) { return time_text(static_cast<double>(time.count())); }

double loss_of(const SurveyedPath& path) {
  return 1 - static_cast<double>(path.round_trips.size()) / SurveyedPath::probes;
}

Duration median_of(const SurveyedPath& path) {
  return path.round_trips[path.round_trips.size() / 2];
}

/// Lists the paths that differ from the rest, and gives one row for those.
void print_paths(Findings& findings, Paths paths) {
  constexpr Duration notable_delay = 1ms;
  const auto is_alive = [](const SurveyedPath& path) { return !path.is_dead(); };
  std::vector<Duration> leasts;
  std::size_t largest = 0;
  for (const SurveyedPath& path : paths | std::views::filter(is_alive)) {
    leasts.push_back(path.round_trips.front());
    largest = std::max(largest, path.max_packet);
  }
  std::ranges::sort(leasts);
  const Duration slow = 2 * leasts[leasts.size() / 2] + notable_delay;
  SurveyedPath usual;
  const std::size_t usual_count = std::erase_if(paths, [&](const SurveyedPath& path) {
    if (loss_of(path) > 0 || path.max_packet < largest || path.round_trips.front() > slow)
      return false;
    std::ranges::copy(path.round_trips, std::back_inserter(usual.round_trips));
    return true;
  });
  std::ranges::sort(usual.round_trips);

  Table table{{"PORT", "LEAST-RTT", "MEDIAN-RTT", "LOSS", "LARGEST"}};
  for (const SurveyedPath& path : paths) {
    auto& row = table.emplace_back(table.front().size(), "-");
    row[0] = std::to_string(path.source_port);
    row[3] = fmt::format("{:.0f}%", 100 * loss_of(path));
    if (path.is_dead()) continue;
    row[1] = time_of(path.round_trips.front());
    row[2] = time_of(median_of(path));
    row[4] = std::to_string(path.max_packet);
  }
  if (usual_count > 0) {
    table.push_back({fmt::format("{} {}", paths.empty() ? "all" : "other", usual_count),
                     time_of(usual.round_trips.front()), time_of(median_of(usual)), "0%",
                     std::to_string(largest)});
  }
  findings.show("\n" + aligned(std::move(table), 0) + "\n");
}

void judge_loss(Findings& findings, const Paths& paths) {
  std::vector<std::uint16_t> dead;
  double loss = 0;
  for (const SurveyedPath& path : paths) {
    if (path.is_dead()) {
      dead.push_back(path.source_port);
    } else {
      loss += loss_of(path);
    }
  }
  if (dead.empty()) {
    findings.ok("paths", fmt::format("all {} answer", paths.size()));
  } else {
    findings.problem("paths",
                     fmt::format("{} of {} are dead, there or back: source ports {}", dead.size(),
                                 paths.size(), fmt::join(dead, ", ")),
                     "repair the link that those ports hash to. Sprayed traffic goes round it");
  }
  loss /= static_cast<double>(paths.size() - dead.size());
  if (loss >= notable_loss) {
    findings.note("loss",
                  fmt::format("{:.1f}% on the paths that answer, there and back", 100 * loss),
                  "look at the switches' drop and error counters");
  }
}

void judge_sizes(Findings& findings, const Json& device, const Paths& paths, std::size_t needed) {
  std::size_t min_size = needed;
  for (const SurveyedPath& path : paths) {
    if (!path.is_dead()) min_size = std::min(min_size, path.max_packet);
  }
  if (min_size == needed)
    return findings.ok("path MTU", fmt::format("packets of {} bytes get through", needed));
  findings.problem(
      "path MTU",
      fmt::format(
          "MTU mismatch: only packets of up to {} bytes get through, and RoCE MTU {} needs {}",
          min_size, text(device.at("mtu")), needed),
      fmt::format(
          "raise the MTU of the peer and of every hop, or set that of {} to {}. If only the "
          "peer's own link is narrower, rdma_cm and perftest agree on its RoCE MTU by themselves",
          text(device.at("interface")), min_size));
}

bool is_up(const Json& device) { return device.at("state") == "up"; }

bool can_probe(const Json& device) {
  return !is_tenant(device) && device.at("transport") != "plain";
}

/// Returns what the device knows of the peer's key, now that it has been probed, or null.
Json protection_of(client::Connection& engine, const Json& device, const Peer& peer) {
  const Json now = diagnostics::statistics(engine, device.at("name").get<std::string>());
  for (const Json& each : now.at("devices").at(0).value("peers", Json::array())) {
    if (each.at("peer") == peer.address.to_string()) return each;
  }
  return {};
}

void probe_from(Findings& findings, client::Connection& engine, const EngineHost& host,
                const Json& device, const Peer& peer) {
  const auto needed = static_cast<std::size_t>(
                          std::min(number(device, "mtu") + static_cast<double>(overhead_of(device)),
                                   number(device, "frame_limit"))) /
                      4 * 4;
  const auto [source, paths] = diagnostics::survey_paths(engine, device.at("name"), peer, needed);
  const Json protection = protection_of(engine, device, peer);
  if (std::ranges::all_of(paths, &SurveyedPath::is_dead)) {
    if (protection.is_null() || !report_trouble(findings, protection))
      findings.problem("peer", explain_silence(host, device, source, peer.address));
    return;
  }
  findings.ok("peer",
              fmt::format("{} answers {}", peer.address.to_string(), text(device.at("name"))));
  if (key_of(device) != "none" && !protection.is_null())
    findings.ok("key", peer.address.to_string() + " is protected by " + text(protection.at("key")));
  print_paths(findings, paths);
  judge_loss(findings, paths);
  judge_sizes(findings, device, paths, needed);
}

}  // namespace

bool report_trouble(Findings& findings, const Json& peer) {
  if (peer.at("trouble").is_null()) return false;
  findings.problem("key", text(peer.at("peer")) + ' ' + text(peer.at("trouble")),
                   text(peer.at("remedy")));
  return true;
}

void check_peer(Findings& findings, client::Connection& engine, const EngineHost& host,
                const Json& devices, const Peer& peer) {
  for (const Json& device : devices) {
    if (!can_probe(device) || !is_up(device)) continue;
    try {
      return probe_from(findings, engine, host, device, peer);
    } catch (const std::system_error& refusal) {
      if (refusal.code() != std::errc::network_unreachable)
        diagnostics::explain_refusal(refusal, "doctor");
    }
  }
  const std::string name = peer.address.to_string();
  const auto first = std::ranges::find_if(devices, can_probe);
  if (first == devices.end()) {
    return findings.problem("peer", "tenants and plain devices send no probes",
                            "probe from the host, on a device with transport = \"auto\"");
  }
  if (const auto down = std::ranges::find_if_not(devices, is_up); down != devices.end()) {
    return findings.note(
        "peer", fmt::format("{} was not probed, as {} is down", name, text(down->at("name"))),
        "mend its link first");
  }
  const std::string none = "no device has a route to " + name;
  if (host.interface_of(*first) == nullptr)
    return findings.problem("peer", none, "add one through a device's interface; see `ip route`");
  netlink::Netlink kernel;
  const net::Trouble why = netlink::no_route(kernel, peer.address, first->at("interface"));
  findings.problem("peer", none + ": " + why.cause, why.remedy);
}

}  // namespace spindrift::app::inspect
