// Linux lets any interface on a link answer ARP for any of the host's addresses. The peer's frames
// then arrive where the port's driver does not see them, and go on to the kernel. This takes those
// from the kernel, one at a time and behind the firewall.
#pragma once

#include <list>
#include <span>

#include "netlink/attachment.hpp"
#include "os/poller.hpp"
#include "wire/frame.hpp"

namespace spindrift::dpdk {

class StrayReceiver : NonMovable {
 public:
  /// `sleeper` is made to wake for arrivals. Throws if it cannot open its sockets.
  StrayReceiver(const netlink::Attachment& attachment, std::size_t frame_limit,
                wire::PacketPool& pool, os::Poller& sleeper);

  std::size_t receive(std::span<wire::Packet> frames);
  /// Returns whether the core must poll again instead.
  bool before_sleep();

 private:
  wire::MacAddress mac_;
  std::size_t frame_limit_;
  wire::PacketPool& pool_;
  std::list<os::Poller::Watch> sockets_;
  unsigned polls_to_skip_ = 0;
  bool has_just_found_none_ = false;
};

}  // namespace spindrift::dpdk
