#pragma once

#include <vector>

#include "net/raw_socket/socket_queue.hpp"

namespace spindrift::dpdk {

/// An AF_XDP socket hears only one of the adapter's channels, and RSS uses them all. So a core
/// sends on the channel numbered `first`, and receives on every `step`th from there.
class XdpQueue final : public SocketQueue {
 public:
  XdpQueue(Ethdev& port, std::uint16_t first, std::uint16_t step, int socket);

  std::size_t receive(std::span<wire::Packet> frames) override;
  std::vector<std::uint16_t> numbers() const override;

 private:
  struct Channel {
    std::uint16_t number;
    const volatile std::uint32_t* produced;  // The kernel counts the frames in the ring here.
    std::uint32_t received = 0;
    bool was_busy = true;
  };

  std::size_t copy_from(Channel& channel, std::span<wire::Packet> frames);

  Ethdev& port_;
  std::vector<Channel> channels_;
  std::size_t turn_ = 0;
};

}  // namespace spindrift::dpdk
