// An interface that the kernel keeps. Only RoCE frames come to the engine, through a socket for
// each queue, and a core sleeps on those.
#pragma once

#include <filesystem>

#include "net/dpdk/port.hpp"
#include "net/raw_socket/socket_queue.hpp"
#include "netlink/interfaces.hpp"

namespace spindrift::dpdk {

enum class SocketDriver : std::uint8_t { af_packet, af_xdp };

class RawSocketPort final : public Port {
 public:
  struct Plan {
    netlink::NetworkInterface interface;
    SocketDriver driver;
    std::uint16_t cores;
    std::size_t tenants = 0;
    std::filesystem::path xdp_program{};

    std::uint16_t queues() const;
    MbufPool::Shape pool() const;
    /// Returns how much of DPDK's memory all its pools take.
    std::size_t megabytes() const;
  };

  explicit RawSocketPort(const Plan& plan);

  std::vector<net::DriverQueue*> driver_queues() override;
  std::uint16_t frame_limit() const override;
  std::optional<BitRate> rate() const override;
  netlink::PauseReader pause_reader() const override;
  std::string description() const override;
  bool has_growing_pool() const override { return pool_.grows(); }
  void follow(const netlink::VlanInterfaces& interfaces, engine::ControlPlane& control) override;
  void forsake() noexcept override { roce_port_.clear(); }
  std::vector<int> descriptors(wire::CoreIndex core) const override;
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  struct Core {
    std::unique_ptr<SocketQueue> queues;
    bool is_stuck = false;
  };

  std::uint32_t interface_;
  SocketDriver driver_;
  MbufPool pool_;
  std::unique_ptr<Ethdev> port_;
  os::Descriptor xdp_link_;
  std::vector<int> sockets_;  // These are the driver's own, one for each queue.
  std::vector<Core> cores_;
  std::vector<os::Descriptor> roce_port_;
};

}  // namespace spindrift::dpdk
