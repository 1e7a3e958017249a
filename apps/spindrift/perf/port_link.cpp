#include <thread>

#include "ethdev/eal.hpp"
#include "ethdev/flow_steering.hpp"
#include "ethdev/link.hpp"
#include "ethdev/queues.hpp"
#include "os/scratch_directory.hpp"
#include "perf/link.hpp"

namespace spindrift::app::perf {
namespace {

using ethdev::Port;

/// In the range that is set aside for benchmarks.
constexpr std::uint32_t server_address = 0xc6120001;
constexpr std::uint16_t full_mtu = 4096 + engine::largest_ip_overhead;
constexpr Duration longest_wait_for_carrier = 20s;

ethdev::MbufPool::Shape pool_for_port(std::size_t cores, ethdev::MbufPool::Layout layout = {}) {
  return {ethdev::buffers_for(ethdev::buffer_limits(layout == ethdev::MbufPool::Layout::dense),
                              cores, cores, std::size_t{2} * Port::usual_descriptors),
          full_mtu, layout};
}

ethdev::Eal::Options eal_options(const Placement& placement, const os::ScratchDirectory& scratch) {
  const std::size_t megabytes = pool_for_port(placement.cores.value_or(1)).megabytes();
  const bool needs_dma = !ethdev::devices_allowed_by(placement.eal_arguments).empty();
  return {.megabytes = megabytes,
          .scratch = scratch.path(),
          .hugepages = needs_dma && ethdev::free_hugepage_megabytes() > megabytes,
          .arguments = placement.eal_arguments};
}

std::uint16_t only_port() {
  const std::vector<std::uint16_t> ports = Port::all();
  if (ports.size() != 1) {
    throw UsageError{
        fmt::format("--: the EAL arguments gave {} ports; expected one, from `-a PCI-ADDRESS` or "
                    "`--vdev DEVICE`",
                    ports.size())};
  }
  return ports.front();
}

Port::Setup setup_for(const Port::Offer& offer, std::uint32_t cores) {
  if (cores > offer.queues) {
    throw UsageError{
        fmt::format("--cores: the port has too few queues; expected at most {}", offer.queues)};
  }
  // Drivers of shared memory and of sockets say 1500, and carry what their arguments allow.
  return {.queues = static_cast<std::uint16_t>(cores),
          .mtu = offer.mtu >= full_mtu ? std::optional{full_mtu} : std::nullopt};
}

class PortLink final : public Link {
 public:
  explicit PortLink(const Placement& placement)
      : eal_(eal_options(placement, os::ScratchDirectory{})),
        offer_(Port::offer_of(only_port())),
        pool_(pool_for_port(placement.cores.value_or(1), offer_.layout), offer_.numa_node),
        port_(only_port(), pool_, setup_for(offer_, placement.cores.value_or(1))) {
    port_.start();
    if (port_.queues() > 1) ethdev::steer_by_source_port(port_.id(), port_.queues());
    state_ = {offer_.driver,
              placement.address.value_or(
                  wire::IpAddress::v4(server_address + (placement.is_server ? 0 : 1))),
              port_.mac(), placement.next_hop};
    state_.has_growing_pool = pool_.grows();
    for (std::uint16_t core = 0; core < port_.queues(); ++core) {
      state_.ports.push_back(&queues_.emplace_back(port_, core, port_.queues()));
    }
    // As in testpmd, the first CPU is the main thread's, if there is one to spare.
    const std::vector<unsigned>& named = eal_.named_cpus();
    if (named.size() >= queues_.size())
      state_.cpus.assign(named.end() - std::ssize(queues_), named.end());
  }

  LinkState prepare(const Settings& settings) override {
    const auto give_up = std::chrono::steady_clock::now() + longest_wait_for_carrier;
    for (; !port_.has_carrier(); std::this_thread::sleep_for(10ms)) {
      if (std::chrono::steady_clock::now() > give_up)
        throw std::runtime_error("the port has no link");
    }
    // What a virtual device says is only a placeholder.
    const auto own_rate = offer_.is_virtual ? std::nullopt : port_.rate();
    state_.rate = settings.lab.conditions.rate ? settings.lab.conditions.rate : own_rate;
    return state_;
  }

 private:
  ethdev::Eal eal_;
  Port::Offer offer_;
  ethdev::MbufPool pool_;
  Port port_;
  std::deque<ethdev::Queues> queues_;
  LinkState state_;
};

}  // namespace

std::unique_ptr<Link> open_port(const Placement& placement) {
  return std::make_unique<PortLink>(placement);
}

}  // namespace spindrift::app::perf
