#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "net/dpdk/growing_mempool.hpp"
#include "os/mapping.hpp"
#include "wire/packet.hpp"

struct rte_mbuf;
struct rte_mempool;
struct rte_memzone;

namespace spindrift::dpdk {

/// Packets in mbufs. A packet's wire::Buffer lies in its mbuf's private area, and all the engine's
/// references to it together hold one of the mbuf's. Ports hold their own. Any core may use
/// the pool.
class MbufPool final : public wire::PacketPool {
 public:
  enum class Layout : std::uint8_t {
    for_any_port,
    dense,  // It grows on demand, and suits a port whose buffers only this process's cores touch.
    one_page_each,  // AF_XDP needs this, which leaves no room for MTU 4096.
    one_mapping,    // It suits a PCI adapter where there are no hugepages.
  };
  struct Shape {
    std::size_t buffers = 0;
    std::size_t max_frame = 0;  // It matters only if it is larger than any RoCE frame.
    Layout layout = Layout::for_any_port;
    bool has_caches =
        true;  // A pool of few buffers cannot spare those that each thread would keep.

    /// Returns how much of DPDK's memory the pool takes.
    std::size_t megabytes() const;
  };

  /// The pool goes on the NUMA node, if one is given and has the memory.
  explicit MbufPool(const Shape& shape, std::optional<int> node = {});
  ~MbufPool() override;

  rte_mempool* mempool() const { return mempool_; }
  bool grows() const { return growing_.has_value(); }
  /// Returns the memory that the adapter has yet to be given for DMA, if there is any.
  std::span<std::byte> external_memory() const { return external_.bytes(); }
  wire::Packet allocate() override;
  std::uint64_t allocation_failures() const override {
    return growing_ ? growing_->allocation_failures() : 0;
  }
  /// Takes over a reference to a received mbuf of this pool.
  wire::Packet adopt(rte_mbuf* mbuf);
  /// Returns a new reference to a packet's mbuf, for a port.
  static rte_mbuf* lend(const wire::Packet& packet);

 private:
  void create_in_pages(const char* name, const Shape& shape);
  void create_in_one_mapping(const char* name, const Shape& shape);
  void populate(void* start, std::uint64_t iova, std::size_t size);
  void create_densely(const Shape& shape);
  void describe_mbufs();
  void recycle(wire::Buffer& buffer) override;

  rte_mempool* mempool_ = nullptr;
  const rte_memzone* pages_ = nullptr;
  std::optional<GrowingMempool> growing_;
  os::Mapping external_;
};

}  // namespace spindrift::dpdk
