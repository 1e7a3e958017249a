// The socket port: RoCE as ordinary UDP, with segmentation offload. It needs no privilege, and the
// kernel does the routing, ARP, bonds, tunnels and the firewall.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <set>
#include <system_error>

#include "net/dpdk/port.hpp"
#include "net/dpdk/run_pool.hpp"
#include "net/socket/receiver.hpp"
#include "net/socket/sender.hpp"

namespace spindrift::net {

class SocketPort final : public dpdk::Port {
 public:
  /// Larger packets would gain little, and leave a run only a few.
  static constexpr std::uint16_t max_frame = 9000;
  /// One core can fill about this rate.
  static constexpr BitRate assumed_rate = BitRate::gigabits(40);

  struct Plan {
    netlink::NetworkInterface interface;
    std::uint16_t cores;
    std::uint16_t udp_port;
    std::vector<std::uint16_t> source_ports;  // multiples of 16, at least one
    Notify notify;
  };

  /// Returns none for a virtual interface, whose speed is only a placeholder.
  static std::optional<BitRate> rate_of(const netlink::NetworkInterface& interface);

  /// It listens from the first call of follow().
  explicit SocketPort(Plan plan);

  std::vector<DriverQueue*> driver_queues() override;
  std::uint16_t frame_limit() const override { return max_frame; }
  std::optional<BitRate> rate() const override;
  netlink::PauseReader pause_reader() const override;
  std::string description() const override { return "socket"; }
  bool has_growing_pool() const override { return true; }
  bool sees_ipv4_identification() const override { return has_raw_socket_; }
  std::optional<Trouble> follow(const netlink::Attachment& attachment,
                                engine::ControlPlane& control) override;
  std::optional<Trouble> trouble_with(const wire::IpAddress& address) const override;
  void forsake() noexcept override;
  std::vector<int> descriptors(wire::CoreIndex core) const override;
  bool is_level_triggered() const override { return true; }
  Instant before_sleep(wire::CoreIndex core, Instant now) override;

 private:
  class Queue final : public DriverQueue {
   public:
    explicit Queue(SocketPort& port)
        : sender(port.plan_.source_ports, port.plan_.udp_port, port.plan_.notify),
          receiver(port.pool_, port.plan_.udp_port),
          port_(port) {}

    wire::PacketPool& pool() override { return port_.pool_; }
    bool takes_runs() const override { return true; }
    std::uint16_t source_port_for(std::uint16_t wanted, bool is_v4, bool names_core) override {
      return sender.source_port_for(wanted, is_v4, names_core);
    }
    void on_unverifiable(const wire::IpAddress& source) override { port_.explain_drop(source); }
    void put_off_polling() override { receiver.put_off(); }
    std::size_t receive(std::span<wire::Packet> frames) override {
      return receiver.receive(frames);
    }
    std::size_t transmit(std::span<const wire::Packet> frames) override {
      return sender.transmit(frames);
    }

    Sender sender;
    Receiver receiver;

   private:
    SocketPort& port_;
  };

  /// Gives each inlet the most sockets that a core may have for it.
  static std::map<Inlet, std::uint16_t> inlets_of(const netlink::Attachment& attachment);
  void listen_on(const Inlet& inlet, std::uint16_t max_sockets, engine::ControlPlane& control);
  void stop_listening(const Inlet& inlet, engine::ControlPlane& control);
  Trouble trouble_of(const std::system_error& error, const Inlet& inlet) const;
  void explain_drop(const wire::IpAddress& source);

  Plan plan_;
  bool has_raw_socket_;
  dpdk::RunPool pool_;
  std::deque<Queue> cores_;
  std::set<Inlet> inlets_;
  std::map<wire::IpAddress, Trouble> troubles_;
  std::atomic<bool> has_explained_drop_ = false;
};

}  // namespace spindrift::net
