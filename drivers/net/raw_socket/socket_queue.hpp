// Queues whose driver sends through a ring that a socket shares with the kernel. What the kernel
// does not take at once stays there until it is asked again.
#pragma once

#include <linux/if_packet.h>

#include <vector>

#include "net/af_packet/packet_port.hpp"
#include "net/dpdk/ethdev_queue.hpp"
#include "os/mapping.hpp"

namespace spindrift::dpdk {

class SocketQueue : public EthdevQueue {
 public:
  SocketQueue(Ethdev& port, std::uint16_t number, int socket)
      : EthdevQueue(port, number), socket_(socket) {}

  /// Returns the queues that it receives on.
  virtual std::vector<std::uint16_t> numbers() const { return {number()}; }
  /// Asks the kernel to send what is in the ring. Returns whether it need not be asked again.
  virtual bool flush();

 protected:
  enum class Outcome : std::uint8_t { done, unfinished, dropped };
  Outcome ask_kernel() const;

 private:
  int socket_;
};

/// When the interface drops a frame, af_packet keeps it at the head of the ring for another try.
/// One that is always dropped, by a filter or for its size, would hold up all others for good, so
/// these queues let it go.
class PacketQueue final : public SocketQueue {
 public:
  PacketQueue(Ethdev& port, std::uint16_t number, int socket, PacketRing ring);

  std::size_t transmit(std::span<const wire::Packet> frames) override;
  bool flush() override;

 private:
  tpacket2_hdr& slot(std::size_t index) const;
  std::size_t free_slots(std::size_t wanted) const;
  bool is_waiting(std::size_t index) const;
  void give_up_oldest();

  PacketRing ring_;
  os::Mapping rings_;
  std::size_t next_slot_ = 0;  // This follows the driver's own count.
  std::size_t last_given_up_ = 0;
};

}  // namespace spindrift::dpdk
