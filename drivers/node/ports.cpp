#include "node/ports.hpp"

#include <linux/capability.h>

#include "net/af_packet/packet_port.hpp"
#include "net/dpdk/adapters.hpp"
#include "net/dpdk/pmd_port.hpp"
#include "net/raw_socket/raw_socket_port.hpp"
#include "net/socket/socket_port.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::node {
namespace {

using dpdk::PmdPort;
using dpdk::RawSocketPort;
using net::SocketPort;

netlink::NetworkInterface interface_of(const DeviceSettings& settings) {
  const auto interface = netlink::find_interface(settings.interface);
  if (!interface) throw std::runtime_error(settings.interface + " has gone");
  return *interface;
}

SocketPort::Plan socket_plan(const DeviceSettings& settings, const Config& config) {
  return {interface_of(settings), config.cores, settings.device.udp_port,
          settings.device.paths.pinned_ports,
          [name = settings.device.name](const std::string& text) { os::log(name + ": " + text); }};
}

RawSocketPort::Plan shared_plan(const DeviceSettings& settings, const Config& config) {
  using dpdk::SocketDriver;
  return {interface_of(settings),
          settings.driver == Driver::af_xdp ? SocketDriver::af_xdp : SocketDriver::af_packet,
          config.cores, config.tenants_on(settings).size()};
}

PmdPort::Plan owned_plan(const DeviceSettings& settings, const Config& config) {
  return {settings.dpdk,      settings.interface, settings.mtu,
          settings.addresses, config.cores,       config.tenants_on(settings).size()};
}

std::size_t megabytes_for(const DeviceSettings& settings, const Config& config,
                          bool has_hugepages) {
  using Layout = dpdk::MbufPool::Layout;
  if (settings.driver == Driver::socket) return dpdk::RunPool::dpdk_megabytes;
  if (settings.driver != Driver::dpdk) return shared_plan(settings, config).megabytes();
  const bool is_apart = !has_hugepages && dpdk::bus_of(settings.dpdk) == dpdk::Bus::pci;
  return owned_plan(settings, config)
      .pool(is_apart ? Layout::one_mapping : Layout::for_any_port)
      .megabytes();
}

std::size_t megabytes_for(const Config& config, bool has_hugepages) {
  std::size_t total = 0;
  for (const DeviceSettings& settings : config.devices)
    total += megabytes_for(settings, config, has_hugepages);
  return total;
}

std::unique_ptr<dpdk::Port> open_pmd_port(const DeviceSettings& settings, const Config& config) {
  try {
    return std::make_unique<PmdPort>(owned_plan(settings, config));
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", settings.device.name, error.what()));
  }
}

netlink::PortFacts facts_with(const DeviceSettings& settings, std::uint16_t frame_limit,
                              const std::function<std::optional<BitRate>()>& own_rate) {
  netlink::PortFacts facts{
      netlink::index_of(settings.interface), frame_limit,
      [given = settings.rate, own_rate] { return given ? given : own_rate(); }};
  facts.sealing_overhead = settings.device.sealing_overhead();
  if (settings.driver != Driver::dpdk) facts.name = settings.interface;
  // Its limit is only what the largest RoCE MTU needs, and its rings have room for a seal as well.
  if (settings.driver == Driver::af_packet)
    facts.frame_limit = static_cast<std::uint16_t>(frame_limit + facts.sealing_overhead);
  if (settings.driver == Driver::socket) {
    facts.assumed_rate = SocketPort::assumed_rate;
    facts.kernel_routes = true;
  }
  return facts;
}

}  // namespace

void require_privilege(const Config& config) {
  constexpr std::uint64_t needed = 1U << CAP_NET_RAW | 1U << CAP_NET_ADMIN;
  if ((os::effective_capabilities(0).value_or(0) & needed) == needed) return;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver == Driver::socket) continue;
    throw std::runtime_error(fmt::format(
        "serving {} with {} takes root, or CAP_NET_RAW and CAP_NET_ADMIN; the driver socket takes "
        "neither",
        settings.interface, name_of(settings.driver)));
  }
}

std::size_t megabytes_for(const Config& config) { return megabytes_for(config, false); }

std::size_t hugepage_megabytes_for(const Config& config) {
  constexpr std::size_t for_queues_and_tables = 16;
  return megabytes_for(config, true) + for_queues_and_tables;
}

std::unique_ptr<dpdk::Port> open_port(const DeviceSettings& settings, const Config& config,
                                      const PortSetup& setup) {
  if (settings.driver == Driver::socket)
    return std::make_unique<SocketPort>(socket_plan(settings, config));
  if (settings.driver == Driver::dpdk) return open_pmd_port(settings, config);
  RawSocketPort::Plan plan = shared_plan(settings, config);
  if (settings.driver == Driver::af_xdp) plan.xdp_program = setup.find_xdp_program();
  return std::make_unique<RawSocketPort>(plan);
}

netlink::PortFacts facts_of(const DeviceSettings& settings, dpdk::Port& port) {
  netlink::PortFacts facts = facts_with(settings, port.frame_limit(), [&] { return port.rate(); });
  facts.on_change = std::bind_front(&dpdk::Port::follow, &port);
  return facts;
}

netlink::PortFacts expected_facts_of(const DeviceSettings& settings) {
  const netlink::NetworkInterface interface = interface_of(settings);
  if (settings.driver == Driver::socket) {
    return facts_with(settings, SocketPort::max_frame,
                      [=] { return SocketPort::rate_of(interface); });
  }
  return facts_with(settings, dpdk::packet_frame_limit,
                    [=] { return netlink::speed_of(interface.name); });
}

}  // namespace spindrift::node
