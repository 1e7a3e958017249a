#include "lab.hpp"

#include <fmt/format.h>
#include <netinet/in.h>

#include <deque>

#include "ethdev/eal.hpp"
#include "ethdev/lab_network.hpp"
#include "os/entropy.hpp"

namespace spindrift::app {
namespace {

/// What congestion control plans for on a link with no limit: about what one core can fill.
constexpr BitRate unlimited_rate = BitRate::gigabits(40);

ethdev::MbufPool::Shape pool_for(const LabOptions& options) {
  const engine::BufferLimits limits;
  // A frame in the fabric is usually one that its sender retains, so this is ample.
  return {limits.retained.limit + limits.early.limit + fabric::Fabric::capacity +
          options.hosts * ethdev::LabNetwork::frames_per_cable};
}

engine::DeviceConfig device_config(const LabOptions& options, std::uint32_t host) {
  engine::DeviceConfig config{.name = fmt::format("spindrift{}", host),
                              .attachment = engine::Attachment::emulated(lab_address(host)),
                              .spray = options.spray};
  config.attachment.mtu = options.mtu;
  config.attachment.rate = options.conditions.rate.value_or(unlimited_rate);
  if (options.create_controller != nullptr) {
    config.channel_controller = config.plain_controller = options.create_controller;
  }
  return config;
}

}  // namespace

wire::IpAddress lab_address(std::uint32_t host) {
  return wire::IpAddress::v4(INADDR_LOOPBACK + host);
}

void serve_lab(const LabOptions& options, Service service, os::Descriptor pcap) {
  const ethdev::Eal eal{{pool_for(options).megabytes(), service.make_sysfs_root()}};
  ethdev::MbufPool pool{pool_for(options)};
  std::optional<fabric::PcapWriter> capture;
  if (pcap) capture.emplace(std::move(pcap));
  fabric::Fabric fabric{options.conditions, pool, options.seed.value_or(os::random_bits()),
                        control::PausedClock::start};
  ethdev::LabNetwork cables{pool, fabric, capture ? &*capture : nullptr};
  const auto has_host = [&](const wire::IpAddress& peer) { return fabric.has_host(peer); };
  std::deque<engine::EmulatedNetwork> networks;
  control::Crew crew{1, control::Idle::sleep};
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    crew.engine().add_device(device_config(options, host),
                             networks.emplace_back(lab_address(host), has_host),
                             std::array{&cables.add_host(lab_address(host))});
  }
  std::move(service).serve(crew, {.wiring = {&cables}}, &fabric.counters());
  if (const auto failure = capture ? capture->flush() : std::error_code{}) {
    throw std::system_error(failure, "--pcap");
  }
}

}  // namespace spindrift::app
