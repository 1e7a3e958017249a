#include "node/lab.hpp"

#include <fmt/format.h>
#include <netinet/in.h>

#include "control/sysfs_tree.hpp"
#include "os/entropy.hpp"
#include "os/log.hpp"
#include "transport/attributes.hpp"

namespace spindrift::app {
namespace {

ethdev::MbufPool::Shape pool_for(const LabOptions& options) {
  const auto limits = engine::BufferLimits::growing();
  // A frame in the fabric is usually one that its sender retains, so this is ample.
  return {.buffers = limits.retained.buffers() + limits.early.buffers() +
                     options.fabric().capacity +
                     options.hosts * ethdev::LabNetwork::frames_per_cable,
          .layout = ethdev::MbufPool::Layout::dense};
}

}  // namespace

wire::IpAddress lab_address(std::uint32_t host) {
  return wire::IpAddress::v4(INADDR_LOOPBACK + host);
}

std::string lab_device_name(std::uint32_t host) { return fmt::format("spindrift{}", host); }

engine::DeviceConfig lab_device(const LabOptions& options, std::uint32_t host) {
  engine::DeviceConfig config{.name = lab_device_name(host),
                              .attachment = engine::Attachment::emulated(lab_address(host)),
                              .spray = options.spray};
  config.attachment.mtu = options.mtu;
  // Packets fill the link's MTU, so it is no larger than the RoCE MTU needs.
  config.attachment.frame_limit = static_cast<std::uint16_t>(
      std::min<std::size_t>(config.attachment.frame_limit,
                            transport::mtu_bytes(options.mtu) + engine::largest_ip_overhead));
  config.attachment.rate = options.conditions.rate.value_or(LabOptions::unlimited_rate);
  if (options.algorithm) config.channel_controller = *options.algorithm;
  if (options.algorithm && !options.algorithm->needs_telemetry)
    config.plain_controller = *options.algorithm;
  if (!options.weights.empty()) config.weight = options.weights[host];
  config.paths = options.paths;
  config.notify = os::log;
  return config;
}

void write_lab_sysfs(const LabOptions& options, const std::filesystem::path& root) {
  engine::EmulatedNetwork nowhere{{}, {}};
  control::Crew crew{1, control::Idle::sleep};
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    crew.engine().add_device(lab_device(options, host), nowhere, {});
  }
  control::write_sysfs_tree(root, crew.engine());
}

Lab::Lab(const LabOptions& options, const Setup& setup)
    : eal_({.megabytes = pool_for(options).megabytes(),
            .scratch = setup.scratch,
            .telemetry = setup.trunk == nullptr}),
      pool_(pool_for(options)),
      fabric_(
          options.fabric(), pool_, options.seed.value_or(os::random_bits()),
          control::PausedClock::start - (setup.trunk != nullptr ? setup.trunk->age() : Duration{})),
      cables_(pool_, fabric_, setup.capture, setup.trunk) {
  const auto has_host = [this](const wire::IpAddress& peer) { return fabric_.has_host(peer); };
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    engine::DeviceConfig config = lab_device(options, host);
    if (setup.trunk != nullptr) config.send_burst = engine::burst_for_direct_copies;
    if (setup.claim_on) config.claim = setup.claim_on(host);
    crew_.engine().add_device(std::move(config),
                              networks_.emplace_back(lab_address(host), has_host),
                              std::array{&cables_.add_host(lab_address(host))});
  }
  fabric_.set_pause_watcher([this](fabric::HostId host) {
    ++crew_.engine().devices()[static_cast<std::size_t>(host)]->link_counters().rx_pause_frames;
  });
}

}  // namespace spindrift::app
