#include "net/dpdk/run_pool.hpp"

#include <rte_mempool.h>

#include <new>

#include "net/dpdk/thread_sanitizer.hpp"

namespace spindrift::dpdk {
namespace {

/// An object is a wire::Buffer, the headroom, and then the data, which starts a cache line.
constexpr std::size_t data_offset =
    RTE_ALIGN_CEIL(sizeof(wire::Buffer) + wire::buffer_headroom, RTE_CACHE_LINE_SIZE);
// A thread's cache is filled in one go, so each of these fits one step of its pool's growth.
constexpr std::size_t cached_packets = 256;
constexpr std::size_t cached_runs = 24;

/// take() sets every field.
void leave_alone(rte_mempool* /*mempool*/, void* /*object*/) {}

}  // namespace

RunPool::RunPool(std::size_t max_packets, std::size_t max_runs)
    : packets_({max_packets, data_offset + wire::buffer_room, cached_packets}, leave_alone),
      runs_({max_runs, data_offset + wire::run_room, cached_runs}, leave_alone) {}

wire::Packet RunPool::take(const GrowingMempool& from, std::uint32_t room) {
  void* object = nullptr;
  if (rte_mempool_get(from.get(), &object) != 0) return {};
  note_taken(object);
  return wire::Packet{*new (object) wire::Buffer{
      .data = static_cast<std::uint8_t*>(object) + data_offset, .pool = this, .room = room}};
}

void RunPool::recycle(wire::Buffer& buffer) {
  rte_mempool* home = rte_mempool_from_obj(&buffer);
  note_given_up(&buffer);
  rte_mempool_put(home, &buffer);
}

}  // namespace spindrift::dpdk
