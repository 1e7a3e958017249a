#pragma once

#include "engine/completion_queue.hpp"
#include "engine/core.hpp"
#include "engine/device.hpp"
#include "engine/lane.hpp"
#include "engine/work_queues.hpp"
#include "transport/rc_queue_pair.hpp"

namespace spindrift::engine {

/// Joins an RC state machine to an application's rings on one side and to a device on the other.
/// Except while it is receiving or settling, no copy of its own may be pending when it is called.
class QueuePair final : public ListHook<QueuePair>, private transport::Owner, private Timer {
 public:
  struct Parts {
    Core& core;
    Device& device;
    transport::Services& services;
    Shared& domain;
    CompletionQueue& send_completions;
    CompletionQueue& receive_completions;
    EventSink& events;
    std::byte* send_ring;
    std::byte* receive_ring;
  };

  QueuePair(const Parts& parts, const queue::CreateQueuePair& request);
  ~QueuePair() override;

  wire::Qpn number() const { return route_.local; }
  const wire::IpAddress& peer() const { return peer_; }
  bool is_sprayed() const { return requests_.is_sprayed(); }
  ibv_qp_attr attributes() const { return rc_.attributes(); }
  queue::Destroyed recall_events() const { return events_.recall(); }

  /// Throws EINVAL, having changed nothing, if the change is not allowed.
  void modify(const ibv_qp_attr& change, int mask);

  struct Sender {
    const wire::IpAddress& address;
    spray::Channel* channel = nullptr;
    wire::Qpn number{};  // known only through a channel
  };
  /// Returns false if the queue pair is not listening to that sender.
  bool receive(const Sender& sender, const wire::Segment& segment, const wire::Packet& frame);
  void needs_attention() override { core_.unsettled.push_back(*this); }
  void settle();

 private:
  bool take_send(transport::WorkRequest& request) override { return queues_.take_send(request); }
  bool take_receive(transport::WorkRequest& request) override {
    return queues_.take_receive(request);
  }
  void complete_send(const transport::WorkRequest& request) override;
  void complete_receive(const transport::WorkRequest& request) override;
  void raise(ibv_event_type event) override { events_.raise(event); }
  void on_failure() override;
  void on_timer(Instant /*now*/) override { needs_attention(); }

  void report(CompletionQueue& completions, ibv_wc completion, bool solicited);
  void connect(const ibv_global_route& to);
  void disconnect();

  Core& core_;
  CompletionQueue& send_completions_;
  CompletionQueue& receive_completions_;
  std::array<Shared::Use, 3> uses_;
  EventSource events_;
  WorkQueues queues_;
  wire::IpAddress peer_;
  Route route_;
  RequestLane requests_;
  ResponseLane responses_;
  transport::RcQueuePair rc_;
};

}  // namespace spindrift::engine
