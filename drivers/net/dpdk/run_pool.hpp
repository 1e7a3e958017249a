#pragma once

#include "net/dpdk/growing_mempool.hpp"
#include "wire/packet.hpp"

namespace spindrift::dpdk {

/// Buffers for lone packets and for whole runs, in DPDK's mempools. They are not mbufs, which
/// cannot hold 64 KiB. Any core may use the pool.
class RunPool final : public wire::PacketPool {
 public:
  static constexpr std::size_t dpdk_megabytes = 2 * GrowingMempool::dpdk_megabytes;

  /// The pool grows on demand, up to so many buffers of each size.
  RunPool(std::size_t max_packets, std::size_t max_runs);

  wire::Packet allocate() override { return take(packets_, wire::buffer_room); }
  wire::Packet allocate_run() override { return take(runs_, wire::run_room); }
  std::uint64_t allocation_failures() const override {
    return packets_.allocation_failures() + runs_.allocation_failures();
  }

 private:
  wire::Packet take(const GrowingMempool& from, std::uint32_t room);
  void recycle(wire::Buffer& buffer) override;

  GrowingMempool packets_;
  GrowingMempool runs_;
};

}  // namespace spindrift::dpdk
