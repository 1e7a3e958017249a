// The engine, linked in, with one context on it. Work goes through the same rings as a provider's.
#pragma once

#include <deque>

#include "engine/engine.hpp"
#include "engine/session.hpp"
#include "perf/traffic.hpp"
#include "queue/client_queues.hpp"

namespace spindrift::app::perf {

class Adapter final : engine::Network, engine::EventSink {
 public:
  /// The application's end of a busy one.
  struct QueuePair {
    QueuePair(queue::CreateQueuePair::Reply reply, std::byte* send_ring, std::byte* receive_ring,
              const ibv_qp_cap& capacity)
        : created(reply),
          sends(send_ring, capacity, IBV_QPT_RC),
          receives(receive_ring, capacity.max_recv_wr, 1) {}

    queue::CreateQueuePair::Reply created;
    queue::SendQueue sends;
    queue::ReceiveQueue receives;
  };

  /// Makes all queue pairs, with the busy ones spread evenly among the idle.
  Adapter(const Plan& plan, std::span<engine::Clock* const> clocks, const Buffers& buffers);

  void describe(Card& own) const;
  void connect(const Card& peer);

  std::uint32_t key() const { return key_; }
  bool carries_inline() const { return capacity_.max_inline_data > 0; }
  std::deque<QueuePair>& busy() { return busy_; }

  // For a core.
  engine::Core& core(CoreIndex index) const { return *engine_.cores()[index]; }
  engine::DeviceSlice& slice(CoreIndex index) const { return *device_.slices()[index]; }
  /// Those of its own queue pairs.
  queue::CompletionPoller completions(CoreIndex index) const;
  void post(QueuePair& queue_pair, ibv_send_wr* list);
  static void post(QueuePair& queue_pair, ibv_recv_wr* list);

 private:
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& /*peer*/,
                                               std::uint32_t /*scope*/) override {
    return wire::LocalAddress{plan_.link.address};
  }
  bool has_route(const wire::Ends& /*ends*/) override { return true; }
  std::optional<engine::NextHop> find_next_hop(const wire::Ends& /*ends*/) override {
    return next_hop_;
  }
  // Whatever goes wrong also fails a request.
  void on_completion_event(queue::Handle /*channel*/, std::uint64_t /*cookie*/) override {}
  void on_async_event(ibv_event_type /*type*/, std::uint64_t /*cookie*/) override {}
  queue::Destroyed recall(queue::Handle /*channel*/, std::uint64_t /*cookie*/) override {
    return {};
  }

  std::size_t arena_size() const;
  queue::Place carve(std::size_t size);
  std::byte* memory_at(queue::Place place) const { return &arena_.bytes()[place.offset]; }
  void create_queue_pair(queue::CreateQueuePair request, bool is_busy);
  /// In the order in which the two ends pair them: the busy ones first.
  void for_each_queue_pair(auto&& visit) const;

  const Plan& plan_;
  ibv_qp_cap capacity_;  // of a busy queue pair
  std::uint32_t completion_entries_;
  engine::NextHop next_hop_;
  os::Mapping arena_;
  std::size_t carved_ = 0;
  engine::Engine engine_;
  engine::Device& device_;
  engine::Session session_;
  queue::Place completion_rings_;
  std::uint32_t key_ = 0;
  std::deque<QueuePair> busy_;
  std::vector<queue::CreateQueuePair::Reply> idle_;
};

}  // namespace spindrift::app::perf
