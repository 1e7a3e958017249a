// One open device, with its queue pairs and one region. Work goes through the same rings as a
// provider's.
#pragma once

#include <deque>

#include "client/queues.hpp"
#include "engine/connecting.hpp"
#include "perf/traffic.hpp"

namespace spindrift::app::perf {

class Context final : engine::EventSink {
 public:
  struct Shape {
    std::uint32_t busy = 0;  // queue pairs
    std::uint32_t idle = 0;
    std::uint32_t inline_size = 0;
    std::size_t buffer_size = 0;
  };

  /// The application's end of a busy one.
  struct QueuePair {
    QueuePair(abi::CreateQueuePair::Reply reply, std::byte* send_ring, std::byte* receive_ring,
              const abi::CreateQueuePair& request)
        : created(reply),
          sends(send_ring, request.capacity, request.qp_type()),
          receives(receive_ring, request.capacity.max_recv_wr, 1) {}

    abi::CreateQueuePair::Reply created;
    client::SendQueue sends;
    client::ReceiveQueue receives;
  };

  /// Makes all queue pairs, with the busy ones spread evenly among the idle.
  Context(const Plan& plan, engine::Device& device, const Shape& shape);

  Target describe() const;
  /// With one for each queue pair, the busy ones first. SRD has no use for them.
  void connect(std::span<const engine::RemoteQueuePair> peers);

  const Buffers& buffers() const { return buffers_; }
  ibv_sge range(std::size_t offset, std::uint32_t size) const {
    return {buffers_.address() + offset, size, key_};
  }
  std::deque<QueuePair>& busy() { return busy_; }

  // For a core.
  /// Those of its own queue pairs.
  client::CompletionPoller completions(CoreIndex index) const;
  /// RC has no use for the destination.
  void post(QueuePair& qp, const abi::SendEntry::Datagram& destination, ibv_send_wr* list);
  static void post(QueuePair& qp, ibv_recv_wr* list);

 private:
  // Whatever goes wrong also fails a request.
  void on_completion_event(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override {}
  void on_async_event(ibv_event_type /*type*/, std::uint64_t /*cookie*/) override {}
  abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }

  std::size_t arena_size(const Shape& shape) const;
  abi::Place carve(std::size_t size);
  std::byte* memory_at(abi::Place place) const { return &arena_.bytes()[place.offset]; }
  void create_qp(abi::CreateQueuePair request, bool is_busy);
  void for_each_qp(auto&& visit) const;

  const Plan& plan_;
  ibv_qp_type type_;
  ibv_qp_cap capacity_;  // of a busy queue pair
  std::uint32_t completion_entries_;
  Buffers buffers_;
  os::Mapping arena_;
  std::size_t carved_ = 0;
  engine::Session session_;
  abi::Place completion_rings_;
  std::uint32_t key_ = 0;
  std::deque<QueuePair> busy_;
  std::vector<abi::CreateQueuePair::Reply> idle_;
};

/// Throws unless it succeeded.
void require_success(const ibv_wc& completion);
/// In the order of its queue pairs.
std::vector<engine::RemoteQueuePair> qps_of(const Target& target);

constexpr std::size_t in_whole_lines(std::size_t size) {
  return (size + abi::cache_line - 1) / abi::cache_line * abi::cache_line;
}

}  // namespace spindrift::app::perf
