#include "daemon.hpp"

#include <fmt/format.h>

#include "control/run_directory.hpp"
#include "environment.hpp"
#include "node/handover.hpp"
#include "node/node.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"
#include "os/socket.hpp"
#include "os/tcp.hpp"

namespace spindrift::app {
namespace {

std::vector<unsigned> spare_cpus(const Config& config) {
  std::vector<unsigned> cpus = os::allowed_cpus();
  std::erase_if(cpus, [&](unsigned cpu) { return std::ranges::count(config.cpus, cpu) > 0; });
  return cpus;
}

void print_summary(const Config& config) {
  std::string text;
  for (const DeviceSettings& settings : config.devices) {
    text += fmt::format("{} on {} ({}): transport {}, rate {}, round trip {:g} us\n",
                        settings.device.name, settings.interface,
                        settings.driver == Driver::dpdk ? settings.dpdk : name_of(settings.driver),
                        settings.device.spray ? "auto" : "plain",
                        settings.rate
                            ? fmt::format("{:g} Gbit/s", settings.rate->bits_per_second() / 1e9)
                            : "from the link",
                        to_seconds(settings.device.least_round_trip) * 1e6);
  }
  for (const TenantSettings& tenant : config.tenants)
    text += fmt::format("{} on {}: weight {:g}\n", tenant.name, tenant.device, tenant.weight);
  os::write_all(STDOUT_FILENO, fmt::format("{}ok: {}\n", text, cores_text(config.cores)));
}

using InterfaceClaim = decltype(Node::Setup::claim_interface);

void serve_node(const Config& config, Service service, InterfaceClaim claim,
                const std::function<void(control::Server&)>& on_ready) {
  Node node{config,
            {.run_directory = service.directory,
             .scratch = service.make_sysfs_root(),
             .find_xdp_program = xdp_program,
             .claim_interface = claim}};
  // Whoever had the interfaces may have had this port too.
  if (config.metrics) service.metrics = os::listen_on(config.metrics->host, config.metrics->port);
  // Standard error is a command's, unless this is a daemon.
  node.log_links(service.lifetime != control::Lifetime::until_stopped);

  // These are chosen now, because serving first moves this thread to the spare CPUs.
  std::vector<std::vector<unsigned>> cpus(config.cores);
  for (std::size_t core = 0; core < cpus.size(); ++core) cpus[core] = node.cpus_for(core);
  control::Crew::Duties duties{.wiring = node.wiring()};
  duties.prepare = [&](control::CoreIndex core) {
    os::run_only_on(cpus[core]);
    if (core != 0) ethdev::Eal::adopt_thread();
  };
  service.spare_cpus = spare_cpus(config);
  service.complete = std::bind_front(&Node::complete, &node);
  std::move(service).serve(node.crew(), duties, nullptr, [&](control::Server& server) {
    node.attach(server);
    on_ready(server);
  });
}

}  // namespace

std::optional<std::filesystem::path> run_directory_of(const Config& config) {
  const auto named = control::named_run_directory();
  return named ? named : config.run_directory;
}

void serve_links(const Config& config, Service service) {
  serve_node(config, std::move(service), kernel::claim_interface,
             [&](control::Server& server) { offer_interfaces(server, config); });
}

void run_daemon(const DaemonOptions& options) {
  const Config config = load_config(options);
  check_against_host(config);
  if (options.only_check) return print_summary(config);

  prepare_process();
  const auto path = run_directory_of(config).value_or(control::default_daemon_directory());
  const bool is_restart = control::is_reserved(path);
  const control::RunDirectory directory = take_directory(path);
  bool has_served = is_restart;
  try {
    directory.reserve();
    // A daemon that is new here has no better right to an interface than the job that is on it.
    serve_node(config, {path, control::Lifetime::until_stopped},
               is_restart ? take_interface : kernel::claim_interface,
               [&](control::Server& /*server*/) {
                 has_served = true;
                 os::log("ready in " + path.string());
                 os::tell_service_manager("READY=1");
               });
  } catch (...) {
    if (!has_served) directory.cancel_reservation();
    has_served ? directory.clear() : directory.remove();
    throw;
  }
  directory.clear();
}

}  // namespace spindrift::app
