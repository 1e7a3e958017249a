// A context is one open device, with its queue pairs, one completion queue and one region.
#pragma once

#include <deque>

#include "client/connecting.hpp"
#include "client/local_context.hpp"
#include "client/objects.hpp"
#include "engine/session.hpp"
#include "perf/traffic.hpp"

namespace spindrift::perf {

class Context final : engine::EventSink {
 public:
  struct Shape {
    std::uint32_t busy_qps = 0;
    std::uint32_t idle_qps = 0;
    std::uint32_t inline_size = 0;
    std::size_t buffer_size = 0;
  };

  /// Makes all queue pairs, with the busy ones spread evenly among the idle.
  Context(const Plan& plan, engine::Device& device, const Shape& shape);

  Target describe() const;
  /// Each queue pair has one of `peers`, the busy ones first. SRD has no use for them.
  void connect(std::span<const client::RemoteQueuePair> peers);

  const Buffers& buffers() const { return buffers_; }
  ibv_sge sge(std::size_t offset, std::uint32_t size) const {
    return {buffers_.address() + offset, size, key_};
  }
  std::deque<client::QueuePair>& busy() { return busy_; }

  // A core calls the rest.
  /// The poller sees only the queue pairs of that core.
  client::CompletionPoller completions(CoreIndex core) const { return cq_.poller_for(core); }
  /// RC has no use for the destination.
  static void post(client::QueuePair& qp, const abi::SendEntry::Datagram& destination,
                   ibv_send_wr* list);
  static void post(client::QueuePair& qp, ibv_recv_wr* list);

 private:
  // Whatever goes wrong also fails a request.
  void on_completion_event(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override {}
  void on_async_event(ibv_event_type /*type*/, std::uint64_t /*cookie*/) override {}
  abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }

  void for_each_qp(auto&& visit) const;

  const Plan& plan_;
  ibv_qp_type type_;
  wire::IpAddress address_;
  Buffers buffers_;
  client::LocalContext<engine::Session> context_;
  client::CompletionQueue cq_;
  std::uint32_t key_ = 0;
  std::deque<client::QueuePair> busy_;
  std::vector<abi::CreateQueuePair::Reply> idle_;
};

/// Throws unless the request succeeded.
void require_success(const ibv_wc& completion);
std::vector<client::RemoteQueuePair> qps_of(const Target& target);

}  // namespace spindrift::perf
