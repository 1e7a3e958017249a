#include "inspect/silence_check.hpp"

#include <fmt/ranges.h>

#include <thread>

#include "netlink/attachment.hpp"
#include "netlink/reachability.hpp"

namespace spindrift::app::inspect {
namespace {

using netlink::Knock;
using netlink::Way;

/// traceroute uses this UDP port, because nothing listens on it.
constexpr std::uint16_t unused_port = 33434;
/// With Linux's defaults, a neighbour that was known is given up after eight seconds.
constexpr Duration max_wait_for_neighbour = 8s;

std::optional<Way> way_from(const EngineHost& host, const Json& device,
                            const wire::IpAddress& source, const wire::IpAddress& peer) {
  const netlink::NetworkInterface* interface = host.interface_of(device);
  if (interface == nullptr) return {};
  const netlink::Attachment attachment =
      netlink::attachment_to(host.topology(), interface->index, !is_socket(device),
                             [](const auto& /*any*/) { return true; });
  for (const netlink::ServedAddress& each : attachment.addresses) {
    if (each.address.ip == source) return Way{source, peer, each.exit};
  }
  return {};
}

netlink::NeighbourEntry neighbour_on(netlink::Netlink& kernel, const Way& way) {
  const auto route = netlink::find_route(kernel, way.peer, way.source, way.exit);
  return route ? netlink::find_neighbour(kernel, route->via) : netlink::NeighbourEntry{};
}

void await_neighbour(netlink::Netlink& kernel, const Way& way) {
  const auto give_up = std::chrono::steady_clock::now() + max_wait_for_neighbour;
  while ((neighbour_on(kernel, way).state & (NUD_DELAY | NUD_PROBE)) != 0 &&
         std::chrono::steady_clock::now() < give_up)
    std::this_thread::sleep_for(100ms);
}

/// It lets the reader compare that with the MAC address of the interface that was named there.
std::string mac_remark(netlink::Netlink& kernel, const Way& way) {
  const netlink::NeighbourEntry entry = neighbour_on(kernel, way);
  if (!entry.mac) return "";
  return fmt::format(". This host sends to {} at the MAC address {:02x}{}",
                     entry.neighbour.address.to_string(), fmt::join(*entry.mac, ":"),
                     entry.state == NUD_PERMANENT ? ", which `ip neighbour` has fixed" : "");
}

std::optional<net::Trouble> meaning_of(const Knock& knock, const Way& way, std::uint16_t port) {
  const std::string peer = way.peer.to_string();
  const std::string reporter = knock.reporter.value_or(way.peer).to_string();
  const std::string open = fmt::format("let UDP to port {} pass", port);
  switch (knock.outcome) {
    case Knock::Outcome::unanswered: return {};
    case Knock::Outcome::stopped_here:
      return {
          {fmt::format("this host's firewall does not let UDP to port {} of {} out", port, peer),
           open + "; see `nft list ruleset`"}};
    case Knock::Outcome::unreachable:
      return {
          {fmt::format("{} reports that {} is unreachable", reporter, peer),
           fmt::format("check the address, that its host is up, and the routes of {}", reporter)}};
    case Knock::Outcome::port_closed:
      if (reporter == peer) {
        return {{fmt::format("{} has UDP port {} closed: no daemon runs there for that address and "
                             "port, or its firewall rejects them",
                             peer, port),
                 "run `spindrift doctor` there. An engine must serve the interface that has the "
                 "address, with the same `udp_port` as here"}};
      }
      [[fallthrough]];
    case Knock::Outcome::prohibited:
      return {{fmt::format("a firewall or a route at {} rejects UDP to port {} of {}", reporter,
                           port, peer),
               open + " there"}};
  }
  return {};
}

}  // namespace

net::Trouble explain_silence(const EngineHost& host, const Json& device,
                             const wire::IpAddress& source, const wire::IpAddress& peer) {
  const auto port = device.value("udp_port", wire::roce_port);
  const std::string name = peer.to_string();
  const auto way = way_from(host, device, source, peer);
  if (!way) {
    return {name + " answers no probe",
            is_emulated(device)
                ? "check the lab's faults, and that a host of it has that address"
                : "run `spindrift doctor` in the engine's network namespace, which shows more"};
  }
  netlink::Netlink kernel;
  if (auto obstacle = netlink::obstacle_on(kernel, *way)) return *obstacle;
  Knock first = netlink::knock(*way, port);
  // The other drivers' frames go around this host's firewall.
  if (first.outcome == Knock::Outcome::stopped_here && !is_socket(device)) first = {};
  // This host reports its own neighbour as unreachable, which the tables then say more exactly.
  if (first.reporter != source) {
    if (auto refusal = meaning_of(first, *way, port)) return *refusal;
  }
  const std::string look_there =
      "Run `spindrift doctor` there: it names an adapter that keeps the port, and ARP that another "
      "interface answers";
  if (netlink::knock(*way, unused_port).outcome == Knock::Outcome::port_closed) {
    return {
        fmt::format("{} answers other UDP, but no probe: either port {} is filtered, here, there "
                    "or on the way, or something other than a Spindrift engine gets the probes{}",
                    name, port, mac_remark(kernel, *way)),
        fmt::format("let UDP to port {} pass both ways, without NAT. {}. A peer that speaks only "
                    "plain RoCEv2 answers no probes, and may be fine",
                    port, look_there)};
  }
  await_neighbour(kernel, *way);
  if (auto obstacle = netlink::obstacle_on(kernel, *way)) return *obstacle;
  return {
      fmt::format("{} answers nothing over UDP, and nothing shows why{}", name,
                  mac_remark(kernel, *way)),
      fmt::format("check that it is up and has a route back to {}, and that firewalls here, there "
                  "and on the way pass UDP to port {}. {}",
                  source.to_string(), port, look_there)};
}

}  // namespace spindrift::app::inspect
