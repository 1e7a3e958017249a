#include "support/catch.hpp"
#include "transport/queue_pair.hpp"

namespace spindrift::transport {
namespace {

/// An application that posts as fast as the engine takes, on a network that takes nothing.
class EndlessQueues final : public WorkQueues, public PacketSink {
 public:
  bool take_send(WorkRequest& /*request*/) override { return true; }
  bool take_receive(WorkRequest& /*request*/) override { return true; }
  Scope receive_scope(wire::Srqn /*srq*/) const override { return {}; }
  void complete_send(const WorkRequest& request) override { count(request); }
  void complete_receive(const WorkRequest& request) override { count(request); }
  void raise(ibv_event_type /*event*/) override {}
  void on_failure(Failure /*why*/, const FailedRequest& /*request*/) override {}
  void put_off() override {}
  void needs_attention() override {}

  bool has_send() override { return true; }
  std::optional<std::uint32_t> reserve(CopyJob& /*job*/, std::uint32_t /*wanted*/, bool /*is_data*/,
                                       sched::Allowance& /*allowance*/) override {
    return {};
  }
  std::span<const wire::Piece> stage(CopyJob& /*job*/, wire::Headers& /*headers*/,
                                     std::uint32_t /*size*/, sched::Allowance& /*allowance*/,
                                     wire::RunBuilder::Pieces& /*pieces*/) override {
    return {};
  }
  void transmit(CopyJob& /*job*/) override {}
  void transmit_to(const Destination& /*destination*/, CopyJob& /*job*/) override {}
  void abandon(CopyJob& /*job*/) override {}
  bool is_at_work_on(std::optional<wire::Psn> /*psn*/, Instant /*since*/) const override {
    return false;
  }

  std::uint32_t flushed = 0;

 private:
  void count(const WorkRequest& request) {
    if (request.status == IBV_WC_WR_FLUSH_ERR) ++flushed;
  }
};

TEST_CASE("a flush ends though the application keeps posting", "[transport]") {
  CopyQueue copies;
  WorkRequestPool requests;
  Counters counters;
  EndlessQueues queues;
  Context context{{copies, requests, counters}, queues, {}, IBV_QPT_RC};
  QueuePair qp{context, queues, queues};
  context.fail({Failure::Cause::asked});
  qp.progress({});
  CHECK(queues.flushed == 2 * limits::work_queue_depth);
}

}  // namespace
}  // namespace spindrift::transport
