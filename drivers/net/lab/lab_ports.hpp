// The lab's cabling: each host has a DPDK ring port, whose far end plugs into the fabric model.
// With a trunk, what the fabric delivers to a host that this process does not hold goes on through
// that.
#pragma once

#include <memory>
#include <vector>

#include "fabric/fabric.hpp"
#include "fabric/pcap_writer.hpp"
#include "fabric/trunk.hpp"
#include "net/dpdk/ethdev_queue.hpp"

struct rte_ring;

namespace spindrift::dpdk {

class LabPorts final : public net::PortPoller {
 public:
  /// The most frames that one host's cable holds, both ways together.
  static constexpr std::size_t frames_per_cable = 1024;

  /// `capture`, if given, gets each frame as its host sent it.
  LabPorts(MbufPool& pool, fabric::Fabric& fabric, fabric::PcapWriter* capture,
           fabric::Trunk* trunk)
      : pool_(pool), fabric_(fabric), capture_(capture), trunk_(trunk) {}

  net::DriverQueue& add_host(const wire::IpAddress& address);
  /// Moves frames from ports into the fabric, and out of it. There is only one core.
  bool pump(wire::CoreIndex core, Instant now) override;
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  /// So few frames are still in the cache when they are used.
  static constexpr std::size_t trunk_burst = 16;

  struct FreeRing {
    void operator()(rte_ring* ring) const;
  };
  struct Cable {
    fabric::HostId host;
    std::unique_ptr<rte_ring, FreeRing> from_host;
    std::unique_ptr<rte_ring, FreeRing> to_host;
    std::unique_ptr<Ethdev> port{};
    std::unique_ptr<EthdevQueue> queues{};
  };

  bool take_in(Cable& cable, Instant now);
  bool hand_out(Cable& cable);
  bool is_here(const Cable& cable) const { return trunk_ == nullptr || trunk_->holds(cable.host); }
  bool take_from_trunk(Cable& cable);
  bool send_on_trunk(fabric::HostId to, Instant now);

  MbufPool& pool_;
  fabric::Fabric& fabric_;
  fabric::PcapWriter* capture_;
  fabric::Trunk* trunk_;
  std::vector<Cable> cables_;
  std::size_t first_turn_ = 0;
  std::array<wire::Packet, trunk_burst> from_trunk_;
};

}  // namespace spindrift::dpdk
