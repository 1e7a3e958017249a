#include "net/raw_socket/xdp_queue.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>

#include "net/af_xdp/xdp_port.hpp"
#include "net/dpdk/eal.hpp"

namespace spindrift::dpdk {

XdpQueue::XdpQueue(Ethdev& port, std::uint16_t first, std::uint16_t step, int socket)
    : SocketQueue(port, first, socket), port_(port) {
  for (std::uint16_t queue = first; queue < port.queues(); queue += step) {
    rte_power_monitor_cond ring{};
    check(rte_eth_get_monitor_addr(port.id(), queue, &ring), "cannot find an AF_XDP ring");
    channels_.push_back({queue, static_cast<const volatile std::uint32_t*>(ring.addr)});
  }
}

std::vector<std::uint16_t> XdpQueue::numbers() const {
  std::vector<std::uint16_t> all(channels_.size());
  std::ranges::transform(channels_, all.begin(), &Channel::number);
  return all;
}

std::size_t XdpQueue::receive(std::span<wire::Packet> frames) {
  std::size_t count = 0;
  for (std::size_t tried = 0; tried < channels_.size() && count < frames.size(); ++tried) {
    if (++turn_ == channels_.size()) turn_ = 0;
    count += turn_ == 0 ? SocketQueue::receive(frames.subspan(count))
                        : copy_from(channels_[turn_], frames.subspan(count));
  }
  return count;
}

std::size_t XdpQueue::copy_from(Channel& channel, std::span<wire::Packet> frames) {
  // The driver makes a system call for an empty ring. One is needed after each spell of traffic,
  // to wake an adapter that has run out of buffers.
  if (!channel.was_busy && *channel.produced == channel.received) return 0;
  std::array<rte_mbuf*, xdp_copy_burst> mbufs;
  const std::uint16_t arrived =
      rte_eth_rx_burst(port_.id(), channel.number, mbufs.data(),
                       static_cast<std::uint16_t>(std::min(frames.size(), mbufs.size())));
  channel.received += arrived;
  channel.was_busy = arrived > 0;
  std::size_t count = 0;
  for (const rte_mbuf* mbuf : std::span{mbufs}.first(arrived)) {
    frames[count] = pool().copy_of({rte_pktmbuf_mtod(mbuf, const std::uint8_t*), mbuf->data_len});
    if (frames[count]) ++count;
  }
  rte_pktmbuf_free_bulk(mbufs.data(), arrived);
  return count;
}

}  // namespace spindrift::dpdk
