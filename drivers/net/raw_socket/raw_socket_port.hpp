// An interface that the kernel keeps. Only RoCE frames come to the engine, through a socket for
// each queue, and a core sleeps on those.
#pragma once

#include <deque>
#include <filesystem>
#include <list>

#include "net/dpdk/port.hpp"
#include "net/raw_socket/socket_queue.hpp"
#include "net/raw_socket/stray_receiver.hpp"
#include "netlink/interfaces.hpp"
#include "os/poller.hpp"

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
  std::optional<net::Trouble> follow(const netlink::Attachment& attachment,
                                     engine::ControlPlane& control) override;
  void forsake() noexcept override { roce_port_.clear(); }
  std::vector<int> descriptors(wire::CoreIndex core) const override;
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  /// The engine keeps this queue and sleeps on this poller, while the driver's come and go with
  /// the interface.
  struct Core final : net::DriverQueue {
    explicit Core(MbufPool& its_pool) : buffers(its_pool) {}

    wire::PacketPool& pool() override { return buffers; }
    std::size_t receive(std::span<wire::Packet> frames) override {
      const std::size_t count = queues ? queues->receive(frames) : 0;
      return strays ? count + strays->receive(frames.subspan(count)) : count;
    }
    std::size_t transmit(std::span<const wire::Packet> frames) override {
      return queues ? queues->transmit(frames) : frames.size();
    }

    MbufPool& buffers;
    std::unique_ptr<SocketQueue> queues;
    bool is_stuck = false;
    os::Poller poller;
    std::list<os::Poller::Watch> watches;
    std::unique_ptr<StrayReceiver> strays;  // Only the first core may have one.
  };
  using Queues = std::vector<std::unique_ptr<SocketQueue>>;

  /// Opens the driver on the plan's interface, and returns a queue for each core.
  Queues open();
  void close(engine::ControlPlane& control);
  void reopen(std::uint32_t interface, engine::ControlPlane& control);
  void receive_strays(const netlink::Attachment& attachment, engine::ControlPlane& control);
  void hold_roce_port(const netlink::Attachment& attachment);

  Plan plan_;
  std::uint16_t queue_count_;
  std::uint32_t incarnation_ = 0;
  MbufPool pool_;
  std::unique_ptr<Ethdev> port_;
  os::Descriptor xdp_link_;
  std::deque<Core> cores_;
  std::vector<os::Descriptor> roce_port_;
  bool is_roce_port_taken_ = false;
};

}  // namespace spindrift::dpdk
