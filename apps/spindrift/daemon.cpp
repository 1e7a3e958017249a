#include "daemon.hpp"

#include <fmt/format.h>

#include "control/run_directory.hpp"
#include "environment.hpp"
#include "ethdev/eal.hpp"
#include "ethdev/owned_link.hpp"
#include "interfaces.hpp"
#include "kernel/sockets.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"
#include "os/socket.hpp"
#include "os/tcp.hpp"
#include "tenants.hpp"

namespace spindrift::app {
namespace {

using ethdev::OwnedLink;
using ethdev::SharedLink;
using Links = std::vector<std::unique_ptr<ethdev::Link>>;

OwnedLink::Plan owned_plan(const DeviceSettings& settings, const Config& config) {
  return {settings.dpdk,      settings.interface, settings.mtu,
          settings.addresses, config.cores,       config.tenants_on(settings).size()};
}

std::size_t megabytes_for(const Config& config) {
  std::size_t total = 0;
  for (const DeviceSettings& settings : config.devices) {
    total += (settings.dpdk.empty() ? shared_plan(settings, config).pool()
                                    : owned_plan(settings, config).pool())
                 .megabytes();
  }
  return total;
}

ethdev::Eal::Options eal_options(const Config& config, const std::filesystem::path& scratch) {
  ethdev::Eal::Options options{
      .megabytes = megabytes_for(config), .scratch = scratch, .telemetry = true};
  for (const DeviceSettings& settings : config.devices) {
    if (!settings.dpdk.empty()) options.devices.push_back(settings.dpdk);
  }
  // A socket gains nothing from them, and they may have been set aside for something else.
  options.hugepages = config.hugepages == Hugepages::always ||
                      (config.hugepages == Hugepages::where_present && !options.devices.empty() &&
                       ethdev::free_hugepage_megabytes() >= hugepage_megabytes_for(config));
  return options;
}

std::unique_ptr<ethdev::Link> open_link(const DeviceSettings& settings, const Config& config,
                                        bool has_hugepages) {
  if (settings.dpdk.empty()) {
    SharedLink::Plan plan = shared_plan(settings, config);
    if (settings.driver == ethdev::SocketDriver::af_xdp) plan.xdp_program = xdp_program();
    return std::make_unique<SharedLink>(plan);
  }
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

/// Where no CPUs are named, those near the first adapter that says where it is.
std::vector<unsigned> cpus_for(std::size_t core, const Config& config, const Links& links) {
  if (!config.cpus.empty()) return {config.cpus[core]};
  for (const auto& link : links) {
    const auto node = link->numa_node();
    if (auto near = node ? os::allowed_cpus_on(*node) : std::vector<unsigned>{};
        near.size() >= config.cores)
      return near;
  }
  return os::allowed_cpus();
}

std::vector<unsigned> spare_cpus(const Config& config) {
  std::vector<unsigned> cpus = os::allowed_cpus();
  std::erase_if(cpus, [&](unsigned cpu) { return std::ranges::count(config.cpus, cpu) > 0; });
  return cpus;
}

std::string cores_text(std::size_t count) {
  return fmt::format("{} core{}", count, count == 1 ? "" : "s");
}

void print_summary(const Config& config) {
  std::string text;
  for (const DeviceSettings& settings : config.devices) {
    const bool is_xdp = settings.driver == ethdev::SocketDriver::af_xdp;
    text += fmt::format(
        "{} on {} ({}): transport {}, rate {}, round trip {:g} us\n", settings.device.name,
        settings.interface,
        !settings.dpdk.empty() ? settings.dpdk : std::string{is_xdp ? "af_xdp" : "af_packet"},
        settings.device.spray ? "auto" : "plain",
        settings.rate ? fmt::format("{:g} Gbit/s", settings.rate->bits_per_second() / 1e9)
                      : "from the link",
        to_seconds(settings.device.least_round_trip) * 1e6);
  }
  for (const TenantSettings& tenant : config.tenants)
    text += fmt::format("{} on {}: weight {:g}\n", tenant.name, tenant.device, tenant.weight);
  os::write_all(STDOUT_FILENO, fmt::format("{}ok: {}\n", text, cores_text(config.cores)));
}

}  // namespace

std::optional<std::filesystem::path> run_directory_of(const Config& config) {
  const auto named = control::named_run_directory();
  return named ? named : config.run_directory;
}

std::size_t hugepage_megabytes_for(const Config& config) {
  constexpr std::size_t for_queues_and_tables = 16;
  return megabytes_for(config) + for_queues_and_tables;
}

void serve_links(const Config& config, Service service) {
  require_privilege();
  if (config.metrics) service.metrics = os::listen_on(config.metrics->host, config.metrics->port);
  Tenants tenants{config, service.directory};
  const ethdev::Eal::Options options = eal_options(config, service.make_sysfs_root());
  const ethdev::Eal eal{options};
  const auto roce_port = hold_roce_port();
  std::vector<os::Descriptor> claims;
  Links links;
  for (const DeviceSettings& settings : config.devices) {
    if (settings.dpdk.empty()) claims.push_back(kernel::claim_interface(settings.interface));
    links.push_back(open_link(settings, config, options.hugepages));
  }

  control::Crew crew{config.cores, config.idle};
  kernel::Follower follower{crew, options.scratch};
  control::Crew::Duties duties;
  for (std::size_t index = 0; index < links.size(); ++index) {
    DeviceSettings settings = config.devices[index];
    settings.device.has_hugepages = options.hugepages;
    ethdev::Link& link = *links[index];
    const engine::Device& device = add_device(follower, config, settings, link);
    os::log(fmt::format("{} on {} ({}{}, {}): {}", settings.device.name, settings.interface,
                        link.description(), options.hugepages ? ", hugepages" : "",
                        cores_text(device.slices().size()), kernel::describe_link(device)));
    duties.wiring.push_back(&link);
  }
  tenants.add_devices(crew.engine(), follower);
  std::vector<std::vector<unsigned>> cpus(config.cores);
  for (std::size_t core = 0; core < cpus.size(); ++core) cpus[core] = cpus_for(core, config, links);
  duties.prepare = [&](control::CoreIndex core) {
    os::run_only_on(cpus[core]);
    if (core != 0) ethdev::Eal::adopt_thread();
  };
  service.spare_cpus = spare_cpus(config);
  service.complete = [&](std::size_t index, monitor::Subject& subject) {
    engine::Device& device = *crew.engine().devices()[index];
    subject.sysfs_root = follower.sysfs_root_of(device);
    // Tenants come after the devices that have links.
    if (const auto read = index < links.size() ? links[index]->pause_reader() : nullptr)
      subject.ask_link = [read, &device] { read(device.link_counters()); };
  };
  const std::string directory = service.directory;
  const bool is_daemon = service.lifetime == control::Lifetime::until_stopped;
  std::move(service).serve(crew, duties, nullptr, [&](control::Server& server) {
    server.watch(follower.descriptor(), [&] { follower.serve(); });
    tenants.open_entrances(server);
    os::log("ready in " + directory);
    if (is_daemon) os::tell_service_manager("READY=1");
  });
}

void run_daemon(const DaemonOptions& options) {
  const Config config = load_config(options);
  check_against_host(config);
  if (options.only_check) return print_summary(config);

  prepare_process();
  const auto path = run_directory_of(config).value_or(control::default_daemon_directory());
  const auto directory =
      control::RunDirectory::claim(path, control::RunDirectory::Access::everyone);
  if (!directory) {
    throw std::runtime_error(fmt::format("another engine serves {}; stop it, or set {}",
                                         path.string(), queue::run_directory_variable));
  }
  try {
    serve_links(config, {path, control::Lifetime::until_stopped});
  } catch (...) {
    directory->remove();
    throw;
  }
  directory->remove();
}

}  // namespace spindrift::app
