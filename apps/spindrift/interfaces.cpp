#include "interfaces.hpp"

#include <linux/capability.h>
#include <net/if.h>

#include "control/sysfs_tree.hpp"
#include "ethdev/packet_port.hpp"
#include "kernel/sockets.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::app {

void require_privilege() {
  constexpr std::uint64_t needed = 1U << CAP_NET_RAW | 1U << CAP_NET_ADMIN;
  if ((os::effective_capabilities(0).value_or(0) & needed) != needed) {
    throw std::runtime_error("serving an interface takes root, or CAP_NET_RAW and CAP_NET_ADMIN");
  }
}

std::vector<os::Descriptor> hold_roce_port() {
  try {
    return kernel::hold_roce_port();
  } catch (const std::system_error& error) {
    // Its holder keeps the kernel quiet just as well.
    os::log(fmt::format("{}; Soft-RoCE must not be on the same interface", error.what()));
    return {};
  }
}

ethdev::SharedLink::Plan shared_plan(const DeviceSettings& settings, const Config& config) {
  const auto interface = kernel::find_interface(settings.interface);
  if (!interface) throw std::runtime_error(settings.interface + " has gone");
  return {*interface, settings.driver, config.cores, config.tenants_on(settings).size()};
}

engine::Device& add_device(kernel::Follower& follower, const Config& config,
                           const DeviceSettings& settings, ethdev::Link& link) {
  const auto rate = [given = settings.rate, &link] { return given ? given : link.rate(); };
  engine::DeviceConfig device = settings.device;
  device.notify = os::log;
  device.driver = link.description();
  std::set<wire::IpAddress> let;
  for (const TenantSettings* tenant : config.tenants_on(settings))
    let.insert(tenant->tenancy.addresses.begin(), tenant->tenancy.addresses.end());
  const auto is_own = [let](const wire::IpAddress& address) { return !let.contains(address); };
  return follower.add_device(
      std::move(device),
      {::if_nametoindex(settings.interface.c_str()), link.frame_limit(), rate, is_own},
      link.ports());
}

void check_for_in_process(const Config& config) {
  const auto refuse = [](const Origins& origins, const char* key, const char* expected) {
    origins.refuse(key, "an engine in process cannot do this",
                   fmt::format("{}, or no --in-process", expected));
  };
  if (config.cores > 1) refuse(config.origins, config.cpus.empty() ? "cores" : "cpus", "one core");
  if (config.metrics) refuse(config.origins, "metrics", "no `metrics`");
  for (const TenantSettings& tenant : config.tenants)
    refuse(tenant.origins, "tenant", "no [[tenant]]");
  for (const DeviceSettings& settings : config.devices) {
    // Nothing would detach a program, or stop an adapter, when the application is killed.
    if (!settings.dpdk.empty()) refuse(settings.origins, "dpdk", "an interface to share");
    if (settings.driver != ethdev::SocketDriver::af_packet)
      refuse(settings.origins, "driver", "af_packet");
  }
}

void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root) {
  control::Crew crew{1, control::Idle::sleep};
  kernel::Follower follower{crew, root};
  for (const DeviceSettings& settings : config.devices) {
    const auto rate = [&] {
      return settings.rate ? settings.rate : kernel::speed_of(settings.interface);
    };
    follower.add_device(
        settings.device,
        {::if_nametoindex(settings.interface.c_str()), ethdev::packet_frame_limit, rate}, {});
  }
  control::write_sysfs_tree(root, crew.engine());
}

}  // namespace spindrift::app
