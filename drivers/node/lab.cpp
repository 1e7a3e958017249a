#include "node/lab.hpp"

#include <fmt/format.h>
#include <netinet/in.h>

#include "monitor/sysfs_tree.hpp"
#include "os/entropy.hpp"
#include "os/log.hpp"
#include "transport/attributes.hpp"

namespace spindrift::node {
namespace {

dpdk::MbufPool::Shape pool_for(const LabOptions& options) {
  const auto limits = engine::BufferLimits::growing();
  // A frame in the fabric is usually one that its sender retains, so this is ample.
  return {.buffers = limits.retained.buffers() + limits.early.buffers() +
                     options.fabric().capacity + options.hosts * dpdk::LabPorts::frames_per_cable,
          .layout = dpdk::MbufPool::Layout::dense};
}

}  // namespace

wire::IpAddress lab_address(std::uint32_t host) {
  return wire::IpAddress::v4(INADDR_LOOPBACK + host);
}

std::string lab_device_name(std::uint32_t host) { return fmt::format("spindrift{}", host); }

engine::DeviceConfig lab_device(const LabOptions& options, std::uint32_t host) {
  engine::DeviceConfig config{.name = lab_device_name(host),
                              .link_state = net::LinkState::emulated(lab_address(host)),
                              .spray = options.spray};
  use_key_file(config, options.key_file);
  config.link_state.mtu = options.mtu;
  // Packets fill the link's MTU, so it is no larger than the RoCE MTU needs.
  config.link_state.frame_limit = static_cast<std::uint16_t>(
      std::min<std::size_t>(config.link_state.frame_limit,
                            transport::mtu_bytes(options.mtu) + wire::max_ip_overhead) +
      config.sealing_overhead());
  config.link_state.rate = options.conditions.rate.value_or(LabOptions::unlimited_rate);
  if (options.algorithm) config.channel_controller = *options.algorithm;
  if (options.algorithm && !options.algorithm->needs_telemetry)
    config.plain_controller = *options.algorithm;
  if (!options.weights.empty()) config.weight = options.weights[host];
  config.paths = options.paths;
  config.notify = os::log;
  return config;
}

void write_lab_sysfs(const LabOptions& options, const std::filesystem::path& root) {
  std::vector<monitor::SysfsDevice> devices;
  devices.reserve(options.hosts);
  for (std::uint32_t host = 0; host < options.hosts; ++host)
    devices.emplace_back(lab_device(options, host));
  monitor::write_sysfs_tree(root, devices);
}

LabBackend::LabBackend(LabOptions options, const Setup& setup)
    : options_(std::move(options)),
      has_trunk_(setup.trunk != nullptr),
      eal_({.megabytes = pool_for(options_).megabytes(),
            .scratch = setup.scratch,
            .telemetry = !has_trunk_}),
      pool_(pool_for(options_)),
      fabric_(
          options_.fabric(), pool_, options_.seed.value_or(os::random_bits()),
          runtime::PausedClock::start - (setup.trunk != nullptr ? setup.trunk->age() : Duration{})),
      cables_(pool_, fabric_, setup.capture, setup.trunk) {}

void LabBackend::add_devices(runtime::CoreRuntime& runtime) {
  engine::Engine& engine = runtime.engine();
  const auto has_host = [this](const wire::IpAddress& peer) { return fabric_.has_host(peer); };
  for (std::uint32_t host = 0; host < options_.hosts; ++host) {
    engine::DeviceConfig config = lab_device(options_, host);
    if (has_trunk_) config.send_burst = engine::burst_for_direct_copies;
    config.claim = claim_on(host, runtime.loop(0));
    engine.add_device(std::move(config), resolvers_.emplace_back(lab_address(host), has_host),
                      std::array{&cables_.add_host(lab_address(host))});
  }
  fabric_.set_pause_watcher([&engine](fabric::HostId host) {
    ++engine.devices()[static_cast<std::size_t>(host)]->link_counters().rx_pause_frames;
  });
}

}  // namespace spindrift::node
