#include "node/links.hpp"

#include <linux/capability.h>
#include <net/if.h>

#include "ethdev/eal.hpp"
#include "ethdev/owned_link.hpp"
#include "ethdev/packet_port.hpp"
#include "ethdev/shared_link.hpp"
#include "net/socket/socket_link.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::app {
namespace {

using ethdev::OwnedLink;
using ethdev::SharedLink;
using net::SocketLink;

kernel::NetworkInterface interface_of(const DeviceSettings& settings) {
  const auto interface = kernel::find_interface(settings.interface);
  if (!interface) throw std::runtime_error(settings.interface + " has gone");
  return *interface;
}

SocketLink::Plan socket_plan(const DeviceSettings& settings, const Config& config) {
  return {interface_of(settings),
          config.cores,
          config.tenants_on(settings).size(),
          settings.device.udp_port,
          settings.device.paths.pinned_ports,
          [name = settings.device.name](const std::string& text) { os::log(name + ": " + text); }};
}

SharedLink::Plan shared_plan(const DeviceSettings& settings, const Config& config) {
  using ethdev::SocketDriver;
  return {interface_of(settings),
          settings.driver == Driver::af_xdp ? SocketDriver::af_xdp : SocketDriver::af_packet,
          config.cores, config.tenants_on(settings).size()};
}

OwnedLink::Plan owned_plan(const DeviceSettings& settings, const Config& config) {
  return {settings.dpdk,      settings.interface, settings.mtu,
          settings.addresses, config.cores,       config.tenants_on(settings).size()};
}

std::size_t megabytes_for(const DeviceSettings& settings, const Config& config) {
  if (settings.driver == Driver::socket) return ethdev::RunPool::dpdk_megabytes;
  if (settings.driver == Driver::dpdk) return owned_plan(settings, config).pool().megabytes();
  return shared_plan(settings, config).pool().megabytes();
}

std::unique_ptr<ethdev::Link> open_owned_link(const DeviceSettings& settings, const Config& config,
                                              bool has_hugepages) {
  try {
    return std::make_unique<OwnedLink>(owned_plan(settings, config));
  } catch (const std::exception& error) {
    const bool needs_dma = !has_hugepages && ethdev::bus_of(settings.dpdk) == ethdev::Bus::pci;
    throw std::runtime_error(
        fmt::format("{}: {}{}", settings.device.name, error.what(),
                    needs_dma ? fmt::format("; without an IOMMU it needs {} MiB of hugepages",
                                            hugepage_megabytes_for(config))
                              : ""));
  }
}

kernel::LinkFacts facts_with(const DeviceSettings& settings, std::uint16_t frame_limit,
                             const std::function<std::optional<BitRate>()>& own_rate) {
  kernel::LinkFacts facts{::if_nametoindex(settings.interface.c_str()), frame_limit,
                          [given = settings.rate, own_rate] { return given ? given : own_rate(); }};
  if (settings.driver == Driver::socket) {
    facts.assumed_rate = SocketLink::assumed_rate;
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

std::size_t megabytes_for(const Config& config) {
  std::size_t total = 0;
  for (const DeviceSettings& settings : config.devices) total += megabytes_for(settings, config);
  return total;
}

std::size_t hugepage_megabytes_for(const Config& config) {
  constexpr std::size_t for_queues_and_tables = 16;
  return megabytes_for(config) + for_queues_and_tables;
}

std::unique_ptr<ethdev::Link> open_link(const DeviceSettings& settings, const Config& config,
                                        const LinkSetup& setup) {
  if (settings.driver == Driver::socket)
    return std::make_unique<SocketLink>(socket_plan(settings, config));
  if (settings.driver == Driver::dpdk)
    return open_owned_link(settings, config, setup.has_hugepages);
  SharedLink::Plan plan = shared_plan(settings, config);
  if (settings.driver == Driver::af_xdp) plan.xdp_program = setup.find_xdp_program();
  return std::make_unique<SharedLink>(plan);
}

kernel::LinkFacts facts_of(const DeviceSettings& settings, ethdev::Link& link) {
  kernel::LinkFacts facts = facts_with(settings, link.frame_limit(), [&] { return link.rate(); });
  facts.on_interfaces = [&](const kernel::VlanInterfaces& interfaces) { link.follow(interfaces); };
  return facts;
}

kernel::LinkFacts expected_facts_of(const DeviceSettings& settings) {
  const kernel::NetworkInterface interface = interface_of(settings);
  if (settings.driver == Driver::socket) {
    return facts_with(settings, SocketLink::max_frame,
                      [=] { return SocketLink::rate_of(interface); });
  }
  return facts_with(settings, ethdev::packet_frame_limit,
                    [=] { return kernel::speed_of(interface.name); });
}

}  // namespace spindrift::app
