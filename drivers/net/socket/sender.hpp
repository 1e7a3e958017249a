// Turns one core's frames into calls of sendmmsg(). A run is one message, which the kernel or the
// adapter cuts up. So are consecutive packets of channels that have one path and one size.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>

#include "net/socket/source_ports.hpp"

namespace spindrift::net {

/// Tells the operator something.
using Notify = std::function<void(const std::string&)>;

class Sender : NonMovable {
 public:
  Sender(std::vector<std::uint16_t> source_ports, std::uint16_t udp_port, Notify notify)
      : ports_(std::move(source_ports)), udp_port_(udp_port), notify_(std::move(notify)) {}

  /// Each address's packets leave by that interface, or with 0 by the kernel's choice.
  using Exits = std::map<wire::LocalAddress, std::uint32_t>;

  void swap_exits(Exits& exits) { exits_.swap(exits); }
  /// net::DriverQueue describes these two.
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
    std::span<const wire::Packet> frames;
    alignas(cmsghdr) std::array<std::byte, 160> control;
  };

  /// Fills that slot of the batch with the first frame, and any that can go with it. Their payloads
  /// are noted from `payloads` on. Gives the socket to send it on, or null to drop the frame.
  SendSocket* describe(std::span<const wire::Packet> frames, std::size_t slot, iovec* payloads);
  /// Sends the first slots. Returns how many frames are done with.
  std::size_t send(SendSocket& socket, std::size_t count);
  void send_in_pieces(const SendSocket& socket, std::size_t slot);
  void report(int error, const wire::Packet& frame);

  SourcePorts ports_;
  std::uint16_t udp_port_;
  Notify notify_;
  Exits exits_;
  std::array<Message, max_batch> messages_{};
  std::array<mmsghdr, max_batch> headers_{};
  std::array<iovec, max_batch> payloads_{};
  std::set<int> reported_errors_;
};

}  // namespace spindrift::net
