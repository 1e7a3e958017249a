#include "launch/daemon.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "launch/environment.hpp"
#include "launch/reload.hpp"
#include "node/function_socket.hpp"
#include "node/handover.hpp"
#include "node/interface_backend.hpp"
#include "node/run_directory.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"
#include "os/socket.hpp"
#include "os/tcp.hpp"

namespace spindrift::launch {
namespace {

std::vector<unsigned> spare_cpus(const node::Config& config) {
  std::vector<unsigned> cpus = os::allowed_cpus();
  std::erase_if(cpus, [&](unsigned cpu) { return std::ranges::count(config.cpus, cpu) > 0; });
  return cpus;
}

std::string key_text(const node::KeyFile& file) {
  return file ? ", key " + to_string(node::check_key_file("key_file", file).front()) : "";
}

std::string function_text(const node::TenantSettings& tenant) {
  if (!tenant.vhost_user_socket) return {};
  return fmt::format(", function at {}, copies by {}",
                     printable(tenant.vhost_user_socket->native()),
                     tenant.dma_device.empty() ? "its core" : tenant.dma_device);
}

void print_summary(const node::Config& config) {
  std::string text;
  for (const node::DeviceSettings& settings : config.devices) {
    text += fmt::format(
        "{} on {} ({}): transport {}, rate {}, round trip {:g} us{}\n", settings.device.name,
        settings.interface,
        settings.driver == node::Driver::dpdk ? settings.dpdk : node::name_of(settings.driver),
        settings.device.spray ? "auto" : "plain",
        settings.rate ? fmt::format("{:g} Gbit/s", settings.rate->bits_per_second() / 1e9)
                      : "from the link",
        to_seconds(settings.device.min_round_trip) * 1e6, key_text(settings.key_file));
  }
  for (const node::TenantSettings& tenant : config.tenants)
    text += fmt::format("{} on {}: weight {:g}{}{}\n", tenant.name, tenant.device, tenant.weight,
                        key_text(tenant.key_file), function_text(tenant));
  os::write_all(STDOUT_FILENO, fmt::format("{}ok: {}\n", text, node::cores_text(config.cores)));
}

using InterfaceClaim = decltype(node::InterfaceBackend::Setup::claim_interface);

/// Only a daemon has `options`, which it reads again for a reload.
void serve_node(const node::Config& config, node::Service service, InterfaceClaim claim,
                const node::DaemonOptions* options = nullptr,
                const std::function<void()>& on_ready = {}) {
  const bool is_daemon = service.lifetime == control::Lifetime::until_stopped;
  node::InterfaceBackend backend{config,
                                 {.run_directory = service.directory,
                                  .scratch = service.make_sysfs_root(),
                                  .is_daemon = is_daemon,
                                  .find_xdp_program = xdp_program,
                                  .claim_interface = claim}};
  node::Node node{backend};
  // Whoever had the interfaces may have had this port too.
  if (config.metrics) service.metrics = os::listen_on(config.metrics->host, config.metrics->port);
  // Standard error belongs to the user's command, unless this is a daemon.
  backend.log_ports(!is_daemon);
  service.spare_cpus = spare_cpus(config);
  if (options != nullptr)
    service.reload = std::bind_front(reload_daemon, std::ref(backend), std::cref(*options));
  std::move(service).serve(node, on_ready);
}

}  // namespace

std::optional<std::filesystem::path> run_directory_of(const node::Config& config) {
  const auto named = node::named_run_directory();
  return named ? named : config.run_directory;
}

void serve_interfaces(const node::Config& config, node::Service service) {
  serve_node(config, std::move(service), netlink::claim_interface);
}

void run_daemon(const node::DaemonOptions& options) {
  const node::Config config = node::load_config(options);
  node::check_against_host(config);
  const auto path = run_directory_of(config).value_or(node::default_daemon_directory());
  if (options.only_check) {
    // A running daemon may have the sockets, and its reload finds out whether it does.
    node::check_function_sockets(config, path,
                                 [&](const auto& /*socket*/) { return node::is_claimed(path); });
    return print_summary(config);
  }

  node::prepare_process();
  const bool is_restart = node::is_reserved(path);
  const node::RunDirectory directory = node::take_directory(path);
  bool has_served = is_restart;
  try {
    directory.reserve();
    // A daemon that is new here has no better right to an interface than the job that is on it.
    serve_node(config, {path, control::Lifetime::until_stopped},
               is_restart ? node::take_interface : netlink::claim_interface, &options, [&] {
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

}  // namespace spindrift::launch
