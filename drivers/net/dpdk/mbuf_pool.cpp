#include "net/dpdk/mbuf_pool.hpp"

#include <fmt/format.h>
#include <rte_mbuf.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_memory.h>
#include <rte_memzone.h>
#include <sys/mman.h>

#include <algorithm>

#include "net/dpdk/eal.hpp"
#include "net/dpdk/thread_sanitizer.hpp"

namespace spindrift::dpdk {
namespace {

constexpr std::uint16_t private_size = RTE_ALIGN_CEIL(sizeof(wire::Buffer), RTE_CACHE_LINE_SIZE);
constexpr std::size_t page = 4096;

std::uint16_t data_room_for(const MbufPool::Shape& shape) {
  // Adapters count a receive buffer in whole kilobytes.
  const std::size_t largest = wire::buffer_headroom + RTE_ALIGN_CEIL(shape.max_frame, 1024);
  return static_cast<std::uint16_t>(std::max(wire::buffer_headroom + wire::buffer_room, largest));
}

unsigned object_size_for(const MbufPool::Shape& shape) {
  return sizeof(rte_mbuf) + private_size + data_room_for(shape);
}

unsigned cache_size_for(const MbufPool::Shape& shape) {
  return shape.has_caches ? RTE_MEMPOOL_CACHE_MAX_SIZE : 0;
}

/// The pool zeroes the buffer at the start, and it is free of references whenever its mbuf is.
wire::Buffer& buffer_of(rte_mbuf* mbuf) { return *reinterpret_cast<wire::Buffer*>(mbuf + 1); }
rte_mbuf* mbuf_of(wire::Buffer& buffer) { return reinterpret_cast<rte_mbuf*>(&buffer) - 1; }

/// Unlike DPDK's, this update is not atomic: the port that holds the other references is polled by
/// the same core.
void count_references(rte_mbuf* mbuf, int change) {
  rte_mbuf_refcnt_set(mbuf, static_cast<std::uint16_t>(rte_mbuf_refcnt_read(mbuf) + change));
}

}  // namespace

std::size_t MbufPool::Shape::megabytes() const {
  if (layout == Layout::dense) return GrowingMempool::dpdk_megabytes;
  constexpr std::size_t mempool_overhead = 512;
  const std::size_t in_dpdk = layout == Layout::one_mapping ? 0 : object_size_for(*this);
  return buffers * (in_dpdk + mempool_overhead) / (1 << 20) + 1;
}

MbufPool::MbufPool(const Shape& shape, std::optional<int> node) {
  static int pools = 0;
  const std::string name = fmt::format("packets{}", pools++);
  if (shape.layout == Layout::one_page_each) {
    create_in_pages(name.c_str(), shape);
    return;
  }
  if (shape.layout == Layout::one_mapping) {
    create_in_one_mapping(name.c_str(), shape);
    return;
  }
  if (shape.layout == Layout::dense) {
    create_densely(shape);
    return;
  }
  for (const int socket : {node.value_or(SOCKET_ID_ANY), SOCKET_ID_ANY}) {
    mempool_ =
        rte_pktmbuf_pool_create(name.c_str(), static_cast<unsigned>(shape.buffers),
                                cache_size_for(shape), private_size, data_room_for(shape), socket);
    if (mempool_ != nullptr) return;
  }
  fail("cannot allocate packet buffers");
}

/// The driver takes the pool for one array of equal objects, and none may cross a page.
void MbufPool::create_in_pages(const char* name, const Shape& shape) {
  constexpr unsigned flags = RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG;
  const std::size_t object =
      page - (rte_mempool_calc_obj_size(page / 2, flags, nullptr) - page / 2);
  pages_ = rte_memzone_reserve_aligned(name, shape.buffers * page, SOCKET_ID_ANY, 0, page);
  mempool_ = rte_mempool_create_empty(name, static_cast<unsigned>(shape.buffers),
                                      static_cast<unsigned>(object), cache_size_for(shape),
                                      sizeof(rte_pktmbuf_pool_private), SOCKET_ID_ANY, flags);
  if (pages_ == nullptr || mempool_ == nullptr) fail("cannot allocate packet buffers");
  populate(pages_->addr, RTE_BAD_IOVA, pages_->len);
}

/// Since 23.11, DPDK maps each small page of its own memory for DMA by itself, and VFIO allows
/// 65,535 mappings, which is less than a pool. Memory of our own takes one.
void MbufPool::create_in_one_mapping(const char* name, const Shape& shape) {
  // The adapter is given virtual addresses, and many IOMMUs translate only 39 bits of them.
  static std::uintptr_t low_address = 1ULL << 37;
  const auto size =
      RTE_ALIGN_CEIL(shape.buffers * rte_mempool_calc_obj_size(object_size_for(shape), 0, nullptr),
                     os::Mapping::huge_page);
  os::Mapping memory = os::Mapping::anonymous(size, reinterpret_cast<void*>(low_address));
  low_address += size;
  void* const start = memory.bytes().data();
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK}) ::madvise(start, size, advice);
  if (rte_extmem_register(start, size, nullptr, 0, static_cast<std::size_t>(::getpagesize())) != 0)
    fail("cannot register packet buffers");
  external_ = std::move(memory);
  mempool_ = rte_mempool_create_empty(
      name, static_cast<unsigned>(shape.buffers), object_size_for(shape), cache_size_for(shape),
      sizeof(rte_pktmbuf_pool_private), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
  if (mempool_ == nullptr) fail("cannot allocate packet buffers");
  populate(start, reinterpret_cast<std::uintptr_t>(start), size);
}

void MbufPool::populate(void* start, std::uint64_t iova, std::size_t size) {
  check(rte_mempool_set_ops_byname(mempool_, rte_mbuf_best_mempool_ops(), nullptr), "mempool");
  describe_mbufs();
  check(
      rte_mempool_populate_iova(mempool_, static_cast<char*>(start), iova, size, nullptr, nullptr),
      "mempool");
  rte_mempool_obj_iter(mempool_, rte_pktmbuf_init, nullptr);
}

/// In small pages DPDK would start each buffer at a page, so that all headers fought over a few
/// sets of the cache. Memory of our own can also have transparent huge pages.
void MbufPool::create_densely(const Shape& shape) {
  growing_.emplace(
      GrowingMempool::Shape{shape.buffers, object_size_for(shape), cache_size_for(shape),
                            sizeof(rte_pktmbuf_pool_private)},
      [](rte_mempool* mempool, void* mbuf) { rte_pktmbuf_init(mempool, nullptr, mbuf, 0); });
  mempool_ = growing_->get();
  describe_mbufs();
}

void MbufPool::describe_mbufs() {
  rte_pktmbuf_pool_private sizes{
      static_cast<std::uint16_t>(mempool_->elt_size - sizeof(rte_mbuf) - private_size),
      private_size, 0};
  rte_pktmbuf_pool_init(mempool_, &sizes);
  limit_room(sizes.mbuf_data_room_size - wire::buffer_headroom);
}

MbufPool::~MbufPool() {
  if (!growing_) rte_mempool_free(mempool_);
  rte_memzone_free(pages_);
  if (const std::span memory = external_memory(); !memory.empty())
    rte_extmem_unregister(memory.data(), memory.size());
}

wire::Packet MbufPool::allocate() {
  rte_mbuf* mbuf = rte_pktmbuf_alloc(mempool_);
  if (mbuf == nullptr) return {};
  mbuf->data_off = wire::buffer_headroom;
  return adopt(mbuf);
}

wire::Packet MbufPool::adopt(rte_mbuf* mbuf) {
  note_taken(mbuf);
  wire::Buffer& buffer = buffer_of(mbuf);
  if (buffer.references > 0) {
    // A ring port gives back the very mbuf that was sent, which the sender may be keeping.
    count_references(mbuf, -1);
  } else {
    buffer.data = rte_pktmbuf_mtod(mbuf, std::uint8_t*);
    buffer.size = mbuf->data_len;
    buffer.pool = this;
    buffer.room = wire::buffer_room;
    buffer.payload_sum.size = 0;
  }
  return wire::Packet{buffer};
}

rte_mbuf* MbufPool::lend(const wire::Packet& packet) {
  wire::Buffer& buffer = packet.buffer();
  rte_mbuf* mbuf = mbuf_of(buffer);
  mbuf->data_off =
      static_cast<std::uint16_t>(buffer.data - static_cast<std::uint8_t*>(mbuf->buf_addr));
  mbuf->pkt_len = mbuf->data_len = static_cast<std::uint16_t>(buffer.size);
  count_references(mbuf, 1);
  return mbuf;
}

void MbufPool::recycle(wire::Buffer& buffer) {
  rte_mbuf* mbuf = mbuf_of(buffer);
  note_given_up(mbuf);
  if (rte_mbuf_refcnt_read(mbuf) > 1) return count_references(mbuf, -1);
  rte_pktmbuf_free(mbuf);
}

}  // namespace spindrift::dpdk
