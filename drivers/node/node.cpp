#include "node/node.hpp"

#include <set>

#include "monitor/sysfs_tree.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"

namespace spindrift::node {
namespace {

std::vector<os::Descriptor> claim_interfaces(const Config& config, const Node::Setup& setup) {
  require_privilege(config);
  std::vector<os::Descriptor> claims;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver != Driver::dpdk)
      claims.push_back(setup.claim_interface(settings.interface));
  }
  return claims;
}

dpdk::Eal::Options eal_options_for(const Config& config, const Node::Setup& setup) {
  dpdk::Eal::Options options{.megabytes = megabytes_for(config), .scratch = setup.scratch};
  if (setup.is_in_process) return options;
  options.telemetry = true;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver == Driver::dpdk) options.devices.push_back(settings.dpdk);
  }
  // A socket gains nothing from them, and they may have been set aside for something else.
  options.hugepages = config.hugepages == Hugepages::always ||
                      (config.hugepages == Hugepages::where_present && !options.devices.empty() &&
                       dpdk::free_hugepage_megabytes() >= hugepage_megabytes_for(config));
  return options;
}

/// A core's budget is shared by its devices, so the smallest pool decides.
engine::BufferLimits limits_for(const std::vector<std::unique_ptr<dpdk::Port>>& ports) {
  return dpdk::buffer_limits(std::ranges::all_of(ports, &dpdk::Port::has_growing_pool));
}

}  // namespace

Node::Node(const Config& config, const Setup& setup)
    : config_(config),
      claims_(claim_interfaces(config, setup)),
      tenants_(config, setup.run_directory),
      eal_options_(eal_options_for(config, setup)),
      eal_(eal_options_),
      ports_(open_ports(setup)),
      runtime_(config.cores, config.idle, limits_for(ports_)),
      netlink_monitor_(runtime_, sysfs_root(setup.run_directory)) {
  for (std::size_t index = 0; index < ports_.size(); ++index)
    devices_.push_back(&add_device(config.devices[index], *ports_[index], setup));
  tenants_.add_devices(runtime_.engine(), netlink_monitor_);
}

Node::Ports Node::open_ports(const Setup& setup) const {
  Ports ports;
  for (const DeviceSettings& settings : config_.devices)
    ports.push_back(open_port(settings, config_, {eal_options_.hugepages, setup.find_xdp_program}));
  return ports;
}

engine::Device& Node::add_device(const DeviceSettings& settings, dpdk::Port& port,
                                 const Setup& setup) {
  engine::DeviceConfig device = settings.device;
  device.notify = os::log;
  device.driver = port.description();
  device.has_hugepages = eal_options_.hugepages;
  device.sees_ipv4_identification = port.sees_ipv4_identification();
  if (setup.is_in_process && settings.driver != Driver::socket)
    device.send_burst = engine::burst_for_direct_copies;
  device.outlives_applications = !setup.is_in_process;

  std::set<wire::IpAddress> let;
  for (const TenantSettings* tenant : config_.tenants_on(settings))
    let.insert(tenant->tenancy.addresses.begin(), tenant->tenancy.addresses.end());
  netlink::PortFacts facts = facts_of(settings, port);
  facts.has_address = [let](const wire::IpAddress& address) { return !let.contains(address); };
  return netlink_monitor_.add_device(std::move(device), std::move(facts), port.ports());
}

std::vector<net::PortPoller*> Node::pollers() const {
  std::vector<net::PortPoller*> each;
  each.reserve(ports_.size());
  for (const auto& port : ports_) each.push_back(port.get());
  return each;
}

/// Where no CPUs are named, those near the first adapter that says where it is.
std::vector<unsigned> Node::cpus_for(std::size_t core) const {
  if (!config_.cpus.empty()) return {config_.cpus[core]};
  for (const auto& port : ports_) {
    const auto node = port->numa_node();
    if (auto near = node ? os::allowed_cpus_on(*node) : std::vector<unsigned>{};
        near.size() >= config_.cores)
      return near;
  }
  return os::allowed_cpus();
}

void Node::log_ports(bool only_unusable) const {
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const engine::Device& device = *devices_[index];
    if (only_unusable && device.link_state().is_up && !device.addresses().empty()) continue;
    const engine::DeviceConfig& config = device.config();
    os::log(fmt::format("{} on {} ({}{}, {}): {}", config.name, config_.devices[index].interface,
                        config.driver, config.has_hugepages ? ", hugepages" : "",
                        cores_text(device.slices().size()), netlink::describe_link(device)));
  }
}

void Node::attach(control::Server& server) {
  server.watch(netlink_monitor_.descriptor(),
               [this](const os::Descriptor& /*ready*/) { netlink_monitor_.serve(); });
  tenants_.open_listeners(server);
}

void Node::complete(std::size_t index, monitor::Subject& subject) {
  engine::Device& device = *runtime_.engine().devices()[index];
  subject.sysfs_root = netlink_monitor_.sysfs_root_of(device);
  // Tenants come after the devices that have links.
  if (const auto read = index < ports_.size() ? ports_[index]->pause_reader() : nullptr)
    subject.ask_link = [read, &device] { read(device.link_counters()); };
}

void Node::forsake() noexcept {
  for (const auto& port : ports_) port->forsake();
  claims_.clear();
}

void check_for_in_process(const Config& config) {
  const auto refuse = [](const config::Origins& origins, const char* key, const char* expected) {
    origins.refuse(key, "an engine in process cannot do this",
                   fmt::format("{}, or no --in-process", expected));
  };
  if (config.cores > 1) refuse(config.origins, config.cpus.empty() ? "cores" : "cpus", "one core");
  if (config.metrics) refuse(config.origins, "metrics", "no `metrics`");
  for (const TenantSettings& tenant : config.tenants)
    refuse(tenant.origins, "tenant", "no [[tenant]]");
  for (const DeviceSettings& settings : config.devices) {
    // Nothing would detach a program, or stop an adapter, when the application is killed.
    if (settings.driver == Driver::dpdk) refuse(settings.origins, "dpdk", "an interface to share");
    if (settings.driver == Driver::af_xdp)
      refuse(settings.origins, "driver", "socket or af_packet");
  }
}

void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root) {
  runtime::CoreRuntime runtime{1, runtime::Idle::sleep};
  netlink::NetlinkMonitor netlink_monitor{runtime, root};
  for (const DeviceSettings& settings : config.devices)
    netlink_monitor.add_device(settings.device, expected_facts_of(settings), {});
  monitor::write_sysfs_tree(root, runtime.engine());
}

std::string cores_text(std::size_t count) {
  return fmt::format("{} core{}", count, count == 1 ? "" : "s");
}

}  // namespace spindrift::node
