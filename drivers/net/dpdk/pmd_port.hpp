// A port that DPDK owns. The kernel still has the addresses, on a TAP interface that gets every
// frame but RoCE's. Nothing wakes a core for a frame here, so an idle one naps, ever longer.
#pragma once

#include <deque>

#include "net/dpdk/ethdev_queue.hpp"
#include "net/dpdk/port.hpp"
#include "net/dpdk/tap.hpp"
#include "netlink/interfaces.hpp"

namespace spindrift::dpdk {

class PmdPort final : public Port {
 public:
  struct Plan {
    std::string device;
    std::string interface;
    std::uint16_t mtu;
    std::vector<netlink::Prefix> addresses;
    std::uint16_t cores;
    std::size_t tenants = 0;

    MbufPool::Shape pool(MbufPool::Layout layout = MbufPool::Layout::for_any_port) const;
  };

  explicit PmdPort(const Plan& plan);

  std::vector<net::DriverQueue*> driver_queues() override;
  std::uint16_t frame_limit() const override { return mtu_; }
  std::optional<BitRate> rate() const override { return port_.rate(); }
  std::optional<int> numa_node() const override { return node_; }
  netlink::PauseReader pause_reader() const override {
    return netlink::pause_reader(port_.names_of_statistics(),
                                 [this] { return port_.statistics(); });
  }
  std::string description() const override;
  bool has_growing_pool() const override { return pool_.grows(); }
  bool needs_carrier_checks() const override { return true; }
  void check_carrier() override;

  std::vector<int> descriptors(wire::CoreIndex core) const override;
  bool pump(wire::CoreIndex core, Instant now) override;
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  class SortingQueue final : public EthdevQueue {
   public:
    SortingQueue(Ethdev& port, std::uint16_t index, const Tap& tap)
        : EthdevQueue(port, index), tap_(tap) {}

    std::size_t receive(std::span<wire::Packet> frames) override;

    Instant last_busy{};

   private:
    const Tap& tap_;
  };

  PmdPort(const Plan& plan, std::uint16_t id);
  bool send_for_kernel();

  std::uint16_t mtu_;
  std::optional<int> node_;
  MbufPool pool_;
  Ethdev port_;
  Tap tap_;
  bool is_steered_ = false;
  std::deque<SortingQueue> cores_;
  Instant next_tap_read_{};
  bool has_carrier_ = false;
};

}  // namespace spindrift::dpdk
