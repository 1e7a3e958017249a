// Turns one core's frames into calls of sendmmsg(). A run is one message, which the kernel or the
// adapter cuts up.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <functional>
#include <set>
#include <span>
#include <string>

#include "kernel/interfaces.hpp"
#include "net/socket/source_ports.hpp"

namespace spindrift::net {

/// Tells the operator something.
using Notify = std::function<void(const std::string&)>;

class Sender : Pinned {
 public:
  Sender(std::vector<std::uint16_t> source_ports, std::uint16_t udp_port, Notify notify)
      : ports_(std::move(source_ports)), udp_port_(udp_port), notify_(std::move(notify)) {}

  void follow(kernel::VlanInterfaces interfaces) { interfaces_ = std::move(interfaces); }
  /// See engine::Port for these two.
  std::uint16_t source_port_for(std::uint16_t wanted, bool is_v4, bool names_core);
  std::size_t transmit(std::span<const wire::Packet> frames);

 private:
  static constexpr std::size_t max_batch = 64;

  /// What a message's header points to.
  struct Message {
    union {
      sockaddr_in v4;
      sockaddr_in6 v6;
    } peer;
    iovec payload;
    alignas(cmsghdr) std::array<std::byte, 160> control;
  };

  /// Fills that slot of the batch. Gives the socket to send it on, or null to drop it.
  SendSocket* describe(const wire::Packet& frame, std::size_t slot, bool with_offload);
  /// Sends the first slots, which describe `frames`. Returns how many are done with.
  std::size_t send(SendSocket& socket, std::span<const wire::Packet> frames);
  void send_in_pieces(const wire::Packet& run, std::size_t slot);
  void report(int error, const wire::Packet& frame);

  SourcePorts ports_;
  std::uint16_t udp_port_;
  Notify notify_;
  kernel::VlanInterfaces interfaces_;
  std::array<Message, max_batch> messages_{};
  std::array<mmsghdr, max_batch> headers_{};
  std::set<int> reported_errors_;
};

}  // namespace spindrift::net
