#include <thread>

#include "net/dpdk/adapters.hpp"
#include "net/dpdk/eal.hpp"
#include "net/dpdk/ethdev_queue.hpp"
#include "net/dpdk/flow_steering.hpp"
#include "net/dpdk/port.hpp"
#include "os/scratch_directory.hpp"
#include "perf/port.hpp"

namespace spindrift::perf {
namespace {

using dpdk::Ethdev;

/// In the range that is set aside for benchmarks.
constexpr std::uint32_t server_address = 0xc6120001;
constexpr Duration max_wait_for_carrier = 20s;

std::uint16_t full_mtu(const Placement& placement) {
  return 4096 + wire::max_ip_overhead + (placement.key_file ? wire::sealing_overhead : 0);
}

dpdk::MbufPool::Shape pool_for_port(const Placement& placement,
                                    dpdk::MbufPool::Layout layout = {}) {
  const std::size_t cores = placement.cores.value_or(1);
  return {dpdk::buffers_for(dpdk::buffer_limits(layout == dpdk::MbufPool::Layout::dense), cores,
                            cores, std::size_t{2} * Ethdev::usual_descriptors),
          full_mtu(placement), layout};
}

dpdk::Eal::Options eal_options(const Placement& placement, const os::ScratchDirectory& scratch) {
  using Layout = dpdk::MbufPool::Layout;
  const std::vector<std::string> named = dpdk::devices_allowed_by(placement.eal_arguments);
  const bool is_one_adapter = named.size() == 1 && dpdk::bus_of(named.front()) == dpdk::Bus::pci;
  const Layout in_small_pages = is_one_adapter ? Layout::one_mapping : Layout::for_any_port;
  return {.megabytes = pool_for_port(placement, in_small_pages).megabytes(),
          .scratch = scratch.path(),
          .hugepages = !named.empty() &&
                       dpdk::free_hugepage_megabytes() > pool_for_port(placement).megabytes(),
          .arguments = placement.eal_arguments};
}

std::uint16_t only_port() {
  const std::vector<std::uint16_t> ports = Ethdev::all();
  if (ports.size() != 1) {
    throw config::UsageError{
        fmt::format("--: the EAL arguments gave {} ports; expected one, from `-a PCI-ADDRESS` or "
                    "`--vdev DEVICE`",
                    ports.size())};
  }
  return ports.front();
}

Ethdev::Setup setup_for(const Ethdev::Offer& offer, const Placement& placement) {
  const std::uint32_t cores = placement.cores.value_or(1);
  if (const std::uint16_t queues = offer.queues_for(static_cast<std::uint16_t>(cores));
      queues < cores) {
    throw config::UsageError{
        fmt::format("--cores: the port cannot have {} queues; expected at most {}", cores, queues)};
  }
  // Drivers of shared memory and of sockets say 1500, and carry what their arguments allow.
  return {
      .queues = static_cast<std::uint16_t>(cores),
      .mtu = offer.mtu >= full_mtu(placement) ? std::optional{full_mtu(placement)} : std::nullopt};
}

class EthdevPort final : public Port {
 public:
  explicit EthdevPort(const Placement& placement)
      : eal_(eal_options(placement, os::ScratchDirectory{})),
        offer_(Ethdev::offer_of(only_port())),
        pool_(pool_for_port(placement, offer_.layout), offer_.numa_node),
        port_(only_port(), pool_, setup_for(offer_, placement)) {
    port_.start();
    if (port_.queues() > 1) dpdk::steer_by_source_port(port_.id(), port_.queues());
    state_ = {offer_.driver,
              placement.address.value_or(
                  wire::IpAddress::v4(server_address + (placement.is_server ? 0 : 1))),
              port_.mac(), placement.next_hop};
    state_.has_growing_pool = pool_.grows();
    state_.key_file = placement.key_file;
    for (std::uint16_t core = 0; core < port_.queues(); ++core) {
      state_.ports.push_back(&queues_.emplace_back(port_, core));
    }
    // As in testpmd, the first CPU is the main thread's, if there is one to spare.
    const std::vector<unsigned>& named = eal_.named_cpus();
    if (named.size() >= queues_.size())
      state_.cpus.assign(named.end() - std::ssize(queues_), named.end());
  }

  PortInfo prepare(const Settings& settings) override {
    const auto give_up = std::chrono::steady_clock::now() + max_wait_for_carrier;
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
  dpdk::Eal eal_;
  Ethdev::Offer offer_;
  dpdk::MbufPool pool_;
  Ethdev port_;
  std::deque<dpdk::EthdevQueue> queues_;
  PortInfo state_;
};

}  // namespace

std::unique_ptr<Port> open_port(const Placement& placement) {
  return std::make_unique<EthdevPort>(placement);
}

}  // namespace spindrift::perf
