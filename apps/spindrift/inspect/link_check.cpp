#include "inspect/link_check.hpp"

#include <set>

#include "netlink/host_troubles.hpp"
#include "netlink/reachability.hpp"
#include "netlink/roce_adapters.hpp"
#include "os/process.hpp"

namespace spindrift::app::inspect {
namespace {

std::vector<netlink::NetworkInterface> interfaces_here() {
  netlink::Netlink kernel;
  return netlink::read_interfaces(kernel);
}

void append_addresses(std::vector<wire::IpAddress>& addresses, const Json& device) {
  for (const Json& gid : device.at("gids")) {
    if (const auto address = wire::IpAddress::parse(gid.at("address")))
      addresses.push_back(*address);
  }
}

void check_state(Findings& findings, const Json& device,
                 const std::optional<netlink::PortOnHost>& port) {
  const std::string name = text(device.at("name"));
  const std::string interface = text(device.at("interface"));
  const bool is_up = device.at("state") == "up";
  const std::string lead = name + (is_up ? ": " : " is down: ");
  if (!device.value("trouble", Json{}).is_null())
    return findings.problem("link", lead + text(device.at("trouble")), text(device.at("remedy")));
  if (!is_up) {
    const auto why =
        port ? netlink::why_down(*port, overhead_of(device) - wire::max_ip_overhead) : std::nullopt;
    if (why) {
      findings.problem("link", lead + why->cause, why->remedy);
    } else {
      findings.problem("link", name + " is down",
                       fmt::format("see `ip link show {}` where the engine runs", interface));
    }
  }
  if (const auto why = port ? netlink::why_no_address(*port) : std::nullopt) {
    // Peers on the link can use a link-local address.
    if (port->addresses.empty()) {
      findings.problem("link", name + ": " + why->cause, why->remedy);
    } else {
      findings.note("link", name + ": " + why->cause, why->remedy);
    }
  } else if (device.at("gids").empty()) {
    findings.problem("link", name + " has no address", "ip address add ADDRESS dev " + interface);
  }
}

void check_mtu(Findings& findings, const Json& device) {
  constexpr std::size_t best = 4096;
  const std::string finding =
      fmt::format("{} has RoCE MTU {}", text(device.at("name")), text(device.at("mtu")));
  if (device.at("mtu") == best || is_emulated(device)) {
    findings.ok("MTU", finding);
  } else {
    findings.note(
        "MTU", finding,
        fmt::format("for {}, which is faster, set an MTU of {} or more on {} and all along "
                    "the path (not with af_xdp)",
                    best, best + overhead_of(device), text(device.at("interface"))));
  }
  const auto own = net::max_mtu_within(device.at("mtu").get<std::size_t>() + wire::max_ip_overhead);
  std::set<wire::IpAddress> seen;
  for (const Json& channel : device.at("channels")) {
    const auto peer = wire::IpAddress::parse(channel.at("peer"));
    const auto limit = channel.value("peer_frame_limit", std::uint16_t{0});
    const auto unequal = own && peer ? netlink::unequal_mtus(*peer, *own, limit) : std::nullopt;
    if (unequal && seen.insert(*peer).second) findings.note("MTU", *unequal);
  }
}

void check_adapters(Findings& findings, const EngineHost& host, const Json& device) {
  if (device.value("udp_port", wire::roce_port) != wire::roce_port) return;
  for (const net::Trouble& trouble : netlink::adapters_keeping_roce_port(
           host.topology(), host.interface_of(device), dpdk_port_of(device), is_socket(device))) {
    // What has come through may have come through another adapter, so it stays worth a note.
    if (const double arrived = number(device.at("counters"), "rx_packets"); arrived > 0) {
      findings.note("adapter",
                    fmt::format("{}; yet {:.0f} packets have arrived", trouble.cause, arrived),
                    "only if peers get no answer, " + trouble.remedy);
    } else {
      findings.problem("adapter", trouble);
    }
  }
}

}  // namespace

EngineHost::EngineHost(const Json& statistics)
    : devices_(statistics.at("devices")),
      interfaces_(statistics.value("network_namespace", os::network_namespace()) ==
                          os::network_namespace()
                      ? interfaces_here()
                      : std::vector<netlink::NetworkInterface>{}) {}

const netlink::NetworkInterface* EngineHost::interface_of(const Json& device) const {
  if (is_emulated(device)) return nullptr;
  const auto found = std::ranges::find(interfaces_, device.at("interface").get<std::string>(),
                                       &netlink::NetworkInterface::name);
  return found != interfaces_.end() ? &*found : nullptr;
}

std::vector<wire::IpAddress> EngineHost::addresses_of(const Json& device) const {
  std::vector<wire::IpAddress> addresses;
  for (const Json& each : devices_) {
    if (each.at("interface") == device.at("interface")) append_addresses(addresses, each);
  }
  return addresses;
}

std::vector<wire::IpAddress> EngineHost::all_addresses() const {
  std::vector<wire::IpAddress> addresses;
  for (const Json& each : devices_) append_addresses(addresses, each);
  return addresses;
}

void check_link(Findings& findings, const EngineHost& host, const Json& device) {
  findings.ok("binding", fmt::format("{} is on {} ({})", text(device.at("name")),
                                     text(device.at("interface")), device.value("driver", "?")));
  std::optional<netlink::PortOnHost> port;
  if (const netlink::NetworkInterface* interface = host.interface_of(device);
      interface != nullptr && !is_tenant(device))
    port.emplace(netlink::PortOnHost{host.topology(), *interface, host.addresses_of(device),
                                     !is_socket(device), !dpdk_port_of(device).empty()});
  check_state(findings, device, port);
  if (port) {
    for (const net::Trouble& hazard : netlink::hazards_of(*port, host.all_addresses()))
      findings.note("link", hazard);
  }
  if (!is_tenant(device)) check_adapters(findings, host, device);
  check_mtu(findings, device);
}

void check_idle_adapters(Findings& findings, const std::optional<node::Config>& config) {
  const std::vector<netlink::NetworkInterface> all = interfaces_here();
  const netlink::Topology host{all};
  if (!config) {
    std::set<std::string> said;
    for (const netlink::NetworkInterface& each : all) {
      for (const net::Trouble& trouble :
           netlink::adapters_keeping_roce_port(host, &each, "", true)) {
        if (said.insert(trouble.cause).second) findings.note("adapter", trouble);
      }
    }
    return;
  }
  for (const node::DeviceSettings& settings : config->devices) {
    if (settings.device.udp_port != wire::roce_port) continue;
    for (const net::Trouble& trouble : netlink::adapters_keeping_roce_port(
             host, host.find(netlink::index_of(settings.interface)), settings.dpdk,
             settings.driver == node::Driver::socket))
      findings.problem("adapter", trouble);
  }
}

}  // namespace spindrift::app::inspect
