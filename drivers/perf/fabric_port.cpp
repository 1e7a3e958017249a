// This is the fabric of `lab --in-process`. Each core has its own cable and share of the rate.
#include "net/dpdk/port.hpp"
#include "node/lab.hpp"
#include "os/entropy.hpp"
#include "os/scheduling.hpp"
#include "os/scratch_directory.hpp"
#include "perf/port.hpp"
#include "runtime/paused_clock.hpp"

namespace spindrift::perf {
namespace {

constexpr std::uint32_t hosts = 2;

dpdk::MbufPool::Shape pool_for(std::size_t cores) {
  return {.buffers = dpdk::buffers_for(
              engine::BufferLimits::growing(), cores, cores,
              node::LabOptions::max_capacity + hosts * dpdk::LabPorts::frames_per_cable),
          .layout = dpdk::MbufPool::Layout::dense};
}

class FabricPort final : public Port {
 public:
  FabricPort(Trunks& trunks, Side side, node::KeyFile key_file)
      : trunks_(trunks),
        key_file_(std::move(key_file)),
        host_(static_cast<std::uint32_t>(side)),
        eal_({pool_for(trunks.size()).megabytes(), os::ScratchDirectory{}.path()}),
        pool_(pool_for(trunks.size())) {
    for (fabric::Trunk& trunk : trunks) require(trunk.claim(fabric::HostId{host_}), EBUSY);
  }

  PortInfo prepare(const Settings& settings) override {
    const node::LabOptions& options = settings.lab;
    const wire::IpAddress address = node::lab_address(host_);
    PortInfo state{
        "emulated fabric", address, wire::emulated_mac(address), {}, options.conditions.rate};
    fabric::Conditions conditions = options.conditions;
    conditions.capacity = options.fabric().capacity;
    state.has_growing_pool = true;
    state.key_file = key_file_;
    if (state.rate)
      conditions.rate =
          BitRate{state.rate->bits_per_second() / static_cast<double>(trunks_.size())};
    Random seeds{options.seed.value_or(os::random_bits()) + host_};
    cables_.clear();
    for (fabric::Trunk& trunk : trunks_) {
      Cable& cable = cables_.emplace_back(conditions, pool_, seeds.next(), trunk);
      for (std::uint32_t host = 0; host < hosts; ++host) {
        net::DriverQueue& port = cable.ports.add_host(node::lab_address(host));
        if (host == host_) state.ports.push_back(&port);
      }
      constexpr auto server = static_cast<std::uint32_t>(Side::server);
      for (std::uint32_t target = 1; target < settings.targets(); ++target)
        cable.fabric.add_address(fabric::HostId{server},
                                 target_address(node::lab_address(server), target));
    }
    if (const std::vector<unsigned> cpus = os::allowed_cpus();
        cpus.size() >= hosts * trunks_.size()) {
      const auto first = cpus.begin() + host_ * std::ssize(trunks_);
      state.cpus.assign(first, first + std::ssize(trunks_));
    }
    return state;
  }

  bool is_emulated() const override { return true; }
  bool pump(CoreIndex core, Instant now) override { return cables_[core].ports.pump(0, now); }
  bool is_backed_up(CoreIndex core) const override {
    return cables_[core].fabric.has_arrival(fabric::HostId{1 - host_});
  }

 private:
  struct Cable {
    Cable(const fabric::Conditions& conditions, dpdk::MbufPool& pool, std::uint64_t seed,
          fabric::Trunk& trunk)
        : fabric(conditions, pool, seed, runtime::PausedClock::start),
          ports(pool, fabric, nullptr, &trunk) {}

    fabric::Fabric fabric;
    dpdk::LabPorts ports;
  };

  Trunks& trunks_;
  node::KeyFile key_file_;
  std::uint32_t host_;
  dpdk::Eal eal_;
  dpdk::MbufPool pool_;
  std::deque<Cable> cables_;
};

}  // namespace

Trunks create_trunks(std::uint32_t cores) {
  Trunks trunks;
  while (trunks.size() < cores) {
    const os::ScratchDirectory directory;
    trunks.emplace_back(fabric::Trunk::create(directory.path(), hosts), directory.path(), hosts);
  }
  return trunks;
}

std::unique_ptr<Port> join_fabric(Trunks& trunks, Side side, const node::KeyFile& key_file) {
  return std::make_unique<FabricPort>(trunks, side, key_file);
}

}  // namespace spindrift::perf
