#include "node/interface_backend.hpp"

#include <set>

#include "monitor/sysfs_tree.hpp"
#include "node/handover.hpp"
#include "node/service.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"

namespace spindrift::node {
namespace {

std::vector<os::Descriptor> claim_interfaces(const Config& config,
                                             const InterfaceBackend::Setup& setup) {
  require_privilege(config);
  std::vector<os::Descriptor> claims;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver != Driver::dpdk)
      claims.push_back(setup.claim_interface(settings.interface));
  }
  return claims;
}

dpdk::Eal::Options eal_options_for(const Config& config, const InterfaceBackend::Setup& setup) {
  dpdk::Eal::Options options{.megabytes = megabytes_for(config), .scratch = setup.scratch};
  if (setup.is_in_process) return options;
  options.telemetry = true;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.driver == Driver::dpdk) options.devices.push_back(settings.dpdk);
    if (!settings.vf.empty()) options.devices.push_back(settings.vf);
  }
  for (const TenantSettings& tenant : config.tenants) {
    const std::string adapter = tenant.dma_adapter();
    if (!adapter.empty() && std::ranges::count(options.devices, adapter) == 0)
      options.devices.push_back(adapter);
  }
  // A socket gains nothing from hugepages, and they may have been set aside for something else.
  options.hugepages = config.hugepages == Hugepages::always ||
                      (config.hugepages == Hugepages::where_present && !options.devices.empty() &&
                       dpdk::free_hugepage_megabytes() >= hugepage_megabytes_for(config));
  return options;
}

constexpr Duration carrier_interval = 100ms;

}  // namespace

InterfaceBackend::InterfaceBackend(Config config, Setup setup)
    : config_(std::move(config)),
      setup_(std::move(setup)),
      claims_(claim_interfaces(config_, setup_)),
      tenants_(config_, setup_.run_directory),
      eal_options_(eal_options_for(config_, setup_)),
      eal_(eal_options_),
      ports_(open_ports()) {}

Backend::Shape InterfaceBackend::shape() const {
  // A core's budget is shared by its devices, so the smallest pool decides.
  return {config_.cores,
          dpdk::buffer_limits(std::ranges::all_of(ports_, &dpdk::Port::has_growing_pool)),
          config_.idle};
}

void InterfaceBackend::add_devices(runtime::CoreRuntime& runtime) {
  netlink_monitor_.emplace(runtime.engine(), sysfs_root(setup_.run_directory));
  engine_ = &runtime.engine();
  for (std::size_t index = 0; index < ports_.size(); ++index) {
    const DeviceSettings& settings = config_.devices[index];
    devices_.push_back(&add_device(settings, *ports_[index]));
    room_for_tenants_.push_back(dpdk::room_for_tenants(ports_[index]->has_growing_pool(),
                                                       config_.tenants_on(settings).size()));
    reported_keys_.push_back(devices_.back()->keys().exchange().key_ids());
  }
  if (!setup_.is_in_process) return;
  netlink_monitor_->log_troubles();
  // The addresses may have changed since the command started.
  for (const engine::Device* device : devices_)
    monitor::update_sysfs_port(sysfs_root(setup_.run_directory), *device);
}

InterfaceBackend::Ports InterfaceBackend::open_ports() const {
  Ports ports;
  for (const DeviceSettings& settings : config_.devices)
    ports.push_back(open_port(settings, config_, {setup_.find_xdp_program}));
  return ports;
}

netlink::PortFacts InterfaceBackend::own_facts(const Config& config, const DeviceSettings& settings,
                                               dpdk::Port& port) {
  std::set<wire::IpAddress> let;
  for (const TenantSettings* tenant : config.tenants_on(settings))
    let.insert(tenant->tenancy.addresses.begin(), tenant->tenancy.addresses.end());
  netlink::PortFacts facts = facts_of(settings, port);
  facts.has_address = [let](const wire::IpAddress& address) { return !let.contains(address); };
  return facts;
}

engine::Device& InterfaceBackend::add_device(const DeviceSettings& settings, dpdk::Port& port) {
  engine::DeviceConfig device = settings.device;
  device.notify = os::log;
  device.driver = port.description();
  device.dpdk_port = settings.dpdk;
  device.has_hugepages = eal_options_.hugepages;
  device.sees_ipv4_identification = port.sees_ipv4_identification();
  if (setup_.is_in_process && settings.driver != Driver::socket)
    device.send_burst = engine::burst_for_direct_copies;
  device.outlives_applications = !setup_.is_in_process;

  engine::Device& added = netlink_monitor_->add_device(
      std::move(device), own_facts(config_, settings, port), port.driver_queues());
  if (const auto& trouble = added.link_state().trouble)
    throw std::runtime_error(trouble->to_string());
  return added;
}

std::vector<net::PortPoller*> InterfaceBackend::pollers() {
  std::vector<net::PortPoller*> each;
  each.reserve(ports_.size());
  for (const auto& port : ports_) each.push_back(port.get());
  return each;
}

/// Where no CPUs are named, it takes those near the first adapter that says where it is.
std::vector<unsigned> InterfaceBackend::cpus_for(std::size_t core) const {
  if (!config_.cpus.empty()) return {config_.cpus[core]};
  for (const auto& port : ports_) {
    const auto node = port->numa_node();
    if (auto near = node ? os::allowed_cpus_on(*node) : std::vector<unsigned>{};
        near.size() >= config_.cores)
      return near;
  }
  return os::allowed_cpus();
}

void InterfaceBackend::log_ports(bool only_unusable) {
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const engine::Device& device = *devices_[index];
    if (only_unusable && device.link_state().is_up && !device.addresses().empty()) continue;
    const engine::DeviceConfig& config = device.config();
    os::log(fmt::format("{} on {} ({}{}, {}): {}", config.name, config_.devices[index].interface,
                        config.driver, config.has_hugepages ? ", hugepages" : "",
                        cores_text(device.slices().size()), netlink::describe_link(device)));
  }
  netlink_monitor_->log_troubles();
}

void InterfaceBackend::attach(control::Server& server) {
  server.watch(netlink_monitor_->descriptor(),
               [this](const os::Descriptor& /*ready*/) { netlink_monitor_->serve(); });
  if (std::ranges::any_of(ports_, &dpdk::Port::needs_carrier_checks)) watch_carriers(server);
  if (!setup_.is_daemon) offer_interfaces(server, config_);
}

void InterfaceBackend::start_tenants(control::Server& server, monitor::CounterBoard& board,
                                     monitor::Subjects& subjects) {
  server_ = &server;
  if (config_.has_tenant_with_key()) hide_memory();
  tenants_.start({*engine_, *netlink_monitor_, server, board, subjects}, config_);
}

void InterfaceBackend::watch_carriers(control::Server& server) {
  const os::Descriptor timer = os::create_timer();
  os::set_timer(timer, carrier_interval);
  server.watch(timer, [this](const os::Descriptor& expired) {
    os::set_timer(expired, carrier_interval);
    for (const auto& port : ports_) port->check_carrier();
  });
}

void InterfaceBackend::complete(engine::Device& device, monitor::Subject& subject) {
  const auto index = std::ranges::find(devices_, &device) - devices_.begin();
  if (const auto read = ports_[index]->pause_reader())
    subject.ask_link = [read, &device] { read(device.link_counters()); };
}

void InterfaceBackend::forsake() noexcept {
  for (const auto& port : ports_) port->forsake();
  if (netlink_monitor_) netlink_monitor_->forsake();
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
  netlink::Netlink kernel;
  const std::vector<netlink::NetworkInterface> all = netlink::read_interfaces(kernel);
  const netlink::Topology host{all};
  const auto is_unnamed = [&](const netlink::NetworkInterface& interface) {
    return std::ranges::none_of(config.devices, [&](const DeviceSettings& each) {
      return netlink::index_of(kernel, each.interface) == interface.index;
    });
  };
  std::vector<monitor::SysfsDevice> devices;
  for (const DeviceSettings& settings : config.devices) {
    engine::DeviceConfig device = settings.device;
    const netlink::PortFacts facts = expected_facts_of(settings);
    device.link_state = netlink::link_state_of(
        facts, host,
        netlink::attachment_to(host, facts.interface, !facts.kernel_routes, is_unnamed));
    devices.emplace_back(device);
  }
  monitor::write_sysfs_tree(root, devices);
}

std::string cores_text(std::size_t count) {
  return fmt::format("{} core{}", count, count == 1 ? "" : "s");
}

}  // namespace spindrift::node
