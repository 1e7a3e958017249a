#include "ethdev/port.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>

#include "os/error.hpp"

namespace spindrift::ethdev {
namespace {

constexpr std::uint16_t descriptors = 1024;
constexpr std::size_t largest_burst = 256;

void check(int result, const char* what) {
  if (result < 0) fail(-result, what);
}

}  // namespace

Port::Port(std::uint16_t id, MbufPool& pool) : id_(id), pool_(pool) {
  const rte_eth_conf configuration{};
  const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id));
  check(rte_eth_dev_configure(id, 1, 1, &configuration), "cannot configure the port");
  check(rte_eth_rx_queue_setup(id, 0, descriptors, socket, nullptr, pool.mempool()),
        "cannot set up the port's receive queue");
  check(rte_eth_tx_queue_setup(id, 0, descriptors, socket, nullptr),
        "cannot set up the port's transmit queue");
  check(rte_eth_dev_start(id), "cannot start the port");
}

Port::~Port() {
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

std::size_t Port::receive(std::span<wire::Packet> frames) {
  std::array<rte_mbuf*, largest_burst> mbufs;
  const auto room = static_cast<std::uint16_t>(std::min(frames.size(), mbufs.size()));
  const std::size_t count = rte_eth_rx_burst(id_, 0, mbufs.data(), room);
  for (std::size_t index = 0; index < count; ++index) frames[index] = pool_.adopt(mbufs[index]);
  return count;
}

std::size_t Port::transmit(std::span<const wire::Packet> frames) {
  std::size_t sent = 0;
  while (sent < frames.size()) {
    std::array<rte_mbuf*, largest_burst> mbufs;
    const auto burst = frames.subspan(sent, std::min(frames.size() - sent, mbufs.size()));
    std::ranges::transform(burst, mbufs.begin(), MbufPool::lend);
    const std::size_t taken =
        rte_eth_tx_burst(id_, 0, mbufs.data(), static_cast<std::uint16_t>(burst.size()));
    sent += taken;
    if (taken < burst.size()) {
      rte_pktmbuf_free_bulk(&mbufs[taken], static_cast<unsigned>(burst.size() - taken));
      break;
    }
  }
  return sent;
}

}  // namespace spindrift::ethdev
