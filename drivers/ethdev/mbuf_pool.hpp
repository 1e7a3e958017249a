#pragma once

#include <cstddef>

#include "wire/packet.hpp"

struct rte_mbuf;
struct rte_mempool;

namespace spindrift::ethdev {

/// Packets in mbufs. A packet's wire::Buffer lies in its mbuf's private area, and all the engine's
/// references to it together hold one of the mbuf's. Ports hold their own.
class MbufPool final : public wire::PacketPool {
 public:
  static std::size_t megabytes_for(std::size_t buffers);

  explicit MbufPool(std::size_t buffers);
  ~MbufPool() override;

  rte_mempool* mempool() const { return mempool_; }
  wire::Packet allocate() override;
  /// Takes over a reference to a received mbuf of this pool.
  wire::Packet adopt(rte_mbuf* mbuf);
  /// A new reference to a packet's mbuf, for a port.
  static rte_mbuf* lend(const wire::Packet& packet);

 private:
  void recycle(wire::Buffer& buffer) override;

  rte_mempool* mempool_;
};

}  // namespace spindrift::ethdev
