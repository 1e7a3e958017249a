#include "net/dpdk/ethdev_queue.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>

namespace spindrift::dpdk {
namespace {

constexpr std::size_t max_burst = 256;
/// Vector drivers give nothing to a caller that asks for fewer.
constexpr std::size_t min_burst = 8;

}  // namespace

EthdevQueue::EthdevQueue(Ethdev& port, std::uint16_t number) : port_(port), number_(number) {
  if (port.is_memif()) gate_.emplace();
}

std::size_t EthdevQueue::receive(std::span<wire::Packet> frames) {
  if (frames.size() < min_burst) return 0;
  std::array<rte_mbuf*, max_burst> mbufs;
  const auto room = static_cast<std::uint16_t>(std::min(frames.size(), mbufs.size()));
  const std::size_t arrived =
      guarded([&] { return rte_eth_rx_burst(port_.id(), number_, mbufs.data(), room); });
  std::size_t count = 0;
  for (rte_mbuf* mbuf : std::span{mbufs}.first(arrived)) {
    // Some adapters use only a power of two of each buffer.
    if (rte_pktmbuf_linearize(mbuf) == 0) {
      frames[count++] = port_.pool().adopt(mbuf);
    } else {
      rte_pktmbuf_free(mbuf);
    }
  }
  has_received_ |= count > 0;
  return count;
}

rte_mbuf* EthdevQueue::prepare(const wire::Packet& frame) const {
  rte_mbuf* mbuf = MbufPool::lend(frame);
  const std::uint8_t* bytes = frame.bytes().data();
  if (port_.checksum() == wire::Checksum::left_to_port && wire::lacks_checksum(bytes)) {
    mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
    mbuf->tx_offload =
        rte_mbuf_tx_offload(wire::link_header_size(bytes), sizeof(rte_ipv4_hdr), 0, 0, 0, 0, 0);
  }
  return mbuf;
}

std::size_t EthdevQueue::transmit(std::span<const wire::Packet> frames) {
  has_sent_ = true;
  std::size_t sent = 0;
  while (sent < frames.size()) {
    std::array<rte_mbuf*, max_burst> mbufs;
    const auto burst = frames.subspan(sent, std::min(frames.size() - sent, mbufs.size()));
    std::ranges::transform(burst, mbufs.begin(),
                           [this](const auto& frame) { return prepare(frame); });
    const std::size_t taken = guarded([&] {
      return rte_eth_tx_burst(port_.id(), number_, mbufs.data(),
                              static_cast<std::uint16_t>(burst.size()));
    });
    sent += taken;
    if (taken < burst.size()) {
      rte_pktmbuf_free_bulk(&mbufs[taken], static_cast<unsigned>(burst.size() - taken));
      break;
    }
  }
  return sent;
}

}  // namespace spindrift::dpdk
