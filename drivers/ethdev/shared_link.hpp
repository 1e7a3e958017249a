// An interface that the kernel keeps. Only RoCE frames come to the engine, through a socket for
// each queue, and a core sleeps on those.
#pragma once

#include <filesystem>

#include "ethdev/link.hpp"
#include "ethdev/socket_queues.hpp"
#include "kernel/interfaces.hpp"

namespace spindrift::ethdev {

enum class SocketDriver : std::uint8_t { af_packet, af_xdp };

class SharedLink final : public Link {
 public:
  struct Plan {
    kernel::NetworkInterface interface;
    SocketDriver driver;
    std::uint16_t cores;
    std::size_t tenants = 0;
    std::filesystem::path xdp_program{};

    std::uint16_t queues() const;
    MbufPool::Shape pool() const;
  };

  explicit SharedLink(const Plan& plan);

  std::vector<engine::Port*> ports() override;
  std::uint16_t frame_limit() const override;
  std::optional<BitRate> rate() const override;
  kernel::PauseReader pause_reader() const override;
  std::string description() const override;
  bool has_growing_pool() const override { return pool_.grows(); }
  void follow(const kernel::VlanInterfaces& interfaces) override;
  void forsake() noexcept override { roce_port_.clear(); }
  std::vector<int> descriptors(wire::CoreIndex core) const override;
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  struct Core {
    std::unique_ptr<SocketQueues> queues;
    bool is_stuck = false;
  };

  std::uint32_t interface_;
  SocketDriver driver_;
  MbufPool pool_;
  std::unique_ptr<Port> port_;
  std::vector<int> sockets_;  // the driver's own, by queue
  std::vector<Core> cores_;
  std::vector<os::Descriptor> roce_port_;
};

}  // namespace spindrift::ethdev
