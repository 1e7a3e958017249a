#include "inspect/peer_check.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "net/route_resolver.hpp"
#include "netlink/sockets.hpp"
#include "table.hpp"
#include "wire/frame.hpp"

namespace spindrift::app::inspect {
namespace {

using diagnostics::Peer;
using diagnostics::SurveyedPath;
using Paths = std::vector<SurveyedPath>;

/// traceroute uses this UDP port, because nothing listens on it.
constexpr std::uint16_t unused_port = 33434;
constexpr double notable_loss = 0.01;

std::string time_of(Duration time) { return time_text(static_cast<double>(time.count())); }

double loss_of(const SurveyedPath& path) {
  return 1 - static_cast<double>(path.round_trips.size()) / SurveyedPath::probes;
}

void print_paths(const Paths& paths) {
  Table table{{"PORT", "LEAST-RTT", "MEDIAN-RTT", "LOSS", "LARGEST"}};
  for (const SurveyedPath& path : paths) {
    auto& row = table.emplace_back(table.front().size(), "-");
    row[0] = std::to_string(path.source_port);
    row[3] = fmt::format("{:.0f}%", 100 * loss_of(path));
    if (path.is_dead()) continue;
    row[1] = time_of(path.round_trips.front());
    row[2] = time_of(path.round_trips[path.round_trips.size() / 2]);
    row[4] = std::to_string(path.max_packet);
  }
  os::write_all(STDOUT_FILENO, "\n" + aligned(std::move(table), 0) + "\n");
}

void explain_silence(Findings& findings, const Json& device, const Peer& peer) {
  using netlink::Knock;
  const std::string name = peer.address.to_string();
  const auto knock = [&](std::uint16_t port) {
    return is_emulated(device) ? Knock::unanswered : netlink::knock(peer.address, port, peer.scope);
  };
  const auto port = device.value("udp_port", wire::roce_port);
  if (knock(port) == Knock::port_closed) {
    findings.problem(
        "peer", fmt::format("{} has UDP port {} closed: no daemon runs there", name, port),
        "start one there; if there is one, look for a firewall that rejects that port");
  } else if (knock(unused_port) == Knock::port_closed) {
    findings.problem(
        "peer", fmt::format("{} answers other UDP, so port {} is filtered", name, port),
        fmt::format("let UDP to port {} pass both ways, without NAT. Ignore this if the peer "
                    "speaks only plain RoCEv2, which answers no probes",
                    port));
  } else {
    findings.problem(
        "peer", name + " answers nothing",
        fmt::format("check that it is up, its routes, and that firewalls pass UDP to port {}",
                    port));
  }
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
    Findings::ok("paths", fmt::format("all {} answer", paths.size()));
  } else {
    findings.problem("paths",
                     fmt::format("{} of {} are dead, there or back: source ports {}", dead.size(),
                                 paths.size(), fmt::join(dead, ", ")),
                     "repair the link that those ports hash to. Sprayed traffic goes round it");
  }
  loss /= static_cast<double>(paths.size() - dead.size());
  if (loss >= notable_loss) {
    Findings::note("loss",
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
    return Findings::ok("path MTU", fmt::format("packets of {} bytes get through", needed));
  findings.problem(
      "path MTU",
      fmt::format(
          "MTU mismatch: only packets of up to {} bytes get through, and RoCE MTU {} needs {}",
          min_size, text(device.at("mtu")), needed),
      fmt::format("raise the MTU of the peer and of every hop, or set that of {} to {}",
                  text(device.at("interface")), min_size));
}

bool can_probe(const Json& device) {
  return device.value("tenant", Json{}).is_null() && device.at("transport") != "plain";
}

/// Returns what the device knows of the peer's key, now that it has been probed, or null.
Json protection_of(client::Connection& engine, const Json& device, const Peer& peer) {
  const Json now = diagnostics::statistics(engine, device.at("name").get<std::string>());
  for (const Json& each : now.at("devices").at(0).value("peers", Json::array())) {
    if (each.at("peer") == peer.address.to_string()) return each;
  }
  return {};
}

void probe_from(Findings& findings, client::Connection& engine, const Json& device,
                const Peer& peer) {
  const auto needed = static_cast<std::size_t>(
                          std::min(number(device, "mtu") + static_cast<double>(overhead_of(device)),
                                   number(device, "frame_limit"))) /
                      4 * 4;
  const Paths paths = diagnostics::survey_paths(engine, device.at("name"), peer, needed);
  const Json protection = protection_of(engine, device, peer);
  if (std::ranges::all_of(paths, &SurveyedPath::is_dead)) {
    if (protection.is_null() || !report_trouble(findings, protection))
      explain_silence(findings, device, peer);
    return;
  }
  Findings::ok("peer",
               fmt::format("{} answers {}", peer.address.to_string(), text(device.at("name"))));
  if (key_of(device) != "none" && !protection.is_null())
    Findings::ok("key",
                 peer.address.to_string() + " is protected by " + text(protection.at("key")));
  print_paths(paths);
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

void check_peer(Findings& findings, client::Connection& engine, const Json& devices,
                const Peer& peer) {
  for (const Json& device : devices) {
    if (!can_probe(device)) continue;
    try {
      return probe_from(findings, engine, device, peer);
    } catch (const std::system_error& refusal) {
      if (refusal.code() != std::errc::network_unreachable)
        diagnostics::explain_refusal(refusal, "doctor");
    }
  }
  if (std::ranges::any_of(devices, can_probe)) {
    findings.problem("peer", "no device has a route to " + peer.address.to_string(),
                     "add one through a device's interface; see `ip route`");
  } else {
    findings.problem("peer", "tenants and plain devices send no probes",
                     "probe from the host, on a device with transport = \"auto\"");
  }
}

}  // namespace spindrift::app::inspect
