#include "ethdev/mbuf_pool.hpp"

#include <rte_mbuf.h>

#include "ethdev/eal.hpp"

namespace spindrift::ethdev {
namespace {

constexpr std::uint16_t private_size = RTE_ALIGN_CEIL(sizeof(wire::Buffer), RTE_CACHE_LINE_SIZE);
constexpr std::uint16_t data_room = wire::buffer_headroom + wire::buffer_room;

/// The pool zeroes it at the start, and it is free of references whenever its mbuf is.
wire::Buffer& buffer_of(rte_mbuf* mbuf) { return *reinterpret_cast<wire::Buffer*>(mbuf + 1); }
rte_mbuf* mbuf_of(wire::Buffer& buffer) { return reinterpret_cast<rte_mbuf*>(&buffer) - 1; }

}  // namespace

std::size_t MbufPool::megabytes_for(std::size_t buffers) {
  constexpr std::size_t mempool_overhead = 512;
  return buffers * (sizeof(rte_mbuf) + private_size + data_room + mempool_overhead) / (1 << 20) + 1;
}

MbufPool::MbufPool(std::size_t buffers)
    : mempool_(rte_pktmbuf_pool_create("packets", static_cast<unsigned>(buffers),
                                       RTE_MEMPOOL_CACHE_MAX_SIZE, private_size, data_room,
                                       SOCKET_ID_ANY)) {
  if (mempool_ == nullptr) fail("cannot allocate packet buffers");
}

MbufPool::~MbufPool() { rte_mempool_free(mempool_); }

wire::Packet MbufPool::allocate() {
  rte_mbuf* mbuf = rte_pktmbuf_alloc(mempool_);
  if (mbuf == nullptr) return {};
  mbuf->data_off = wire::buffer_headroom;
  return adopt(mbuf);
}

wire::Packet MbufPool::adopt(rte_mbuf* mbuf) {
  wire::Buffer& buffer = buffer_of(mbuf);
  if (buffer.references > 0) {
    // A ring port gives back the very mbuf that was sent, which the sender may be keeping.
    rte_mbuf_refcnt_update(mbuf, -1);
  } else {
    buffer = {rte_pktmbuf_mtod(mbuf, std::uint8_t*), mbuf->data_len, 0, this};
  }
  return wire::Packet{buffer};
}

rte_mbuf* MbufPool::lend(const wire::Packet& packet) {
  wire::Buffer& buffer = packet.buffer();
  rte_mbuf* mbuf = mbuf_of(buffer);
  mbuf->data_off =
      static_cast<std::uint16_t>(buffer.data - static_cast<std::uint8_t*>(mbuf->buf_addr));
  mbuf->pkt_len = mbuf->data_len = static_cast<std::uint16_t>(buffer.size);
  rte_mbuf_refcnt_update(mbuf, 1);
  return mbuf;
}

void MbufPool::recycle(wire::Buffer& buffer) { rte_pktmbuf_free(mbuf_of(buffer)); }

}  // namespace spindrift::ethdev
