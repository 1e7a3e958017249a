// The half of an RC queue pair that executes the peer's requests and answers them.
//
// Stores, responses and acknowledgements all pass through the memory's one line of jobs, so no
// answer can leave before the stores that it vouches for.
#pragma once

#include <memory>
#include <optional>

#include "base/intrusive_list.hpp"
#include "congestion/turns.hpp"
#include "transport/context.hpp"
#include "transport/response_queue.hpp"

namespace spindrift::transport {

class Responder final : CopyListener {
 public:
  Responder(Context& context, Outlet& outlet) : context_(context), outlet_(outlet) {}
  ~Responder() override;

  /// On entering RTR.
  void start() { expected_ = wire::Psn{context_.attributes.rq_psn}; }

  void on_request(const wire::Segment& request, const wire::Packet& frame);
  congestion::Demand demand();
  void produce(congestion::Allowance& allowance);
  /// Completes the receives that can be completed.
  void settle();

 private:
  /// A request that cannot be served. The queue pair fails once its NAK has gone.
  struct Refusal {
    wire::Psn psn;
    wire::NakCode code;
    bool reported_by_completion = false;
    bool queued = false;
  };

  void on_copied(CopyJob& job, CopyOutcome outcome) override;

  bool is_in_place(const wire::Segment& request) const;
  bool permits(unsigned access);
  std::optional<std::uint64_t> translate(const Range& range, unsigned access) const;
  WorkRequest* take_receive();
  void on_send(const wire::Segment& request, const wire::Packet& frame);
  void on_write(const wire::Segment& request, const wire::Packet& frame);
  void on_read(const wire::Segment& request);
  void on_atomic(const wire::Segment& request);
  void on_duplicate(const wire::Segment& request);
  Response* remember(const Response& response);
  void accept(const wire::Segment& request, std::uint32_t packets);
  void refuse(wire::NakCode code, wire::Psn psn, bool reported_by_completion = false);
  void refuse_receive(WorkRequest& receive, ibv_wc_status status, wire::Psn psn);

  Response* oldest_pending() const { return responses_ ? responses_->oldest_pending() : nullptr; }
  bool owes_acknowledgement() const;
  bool send_response(Response& response, congestion::Allowance& allowance);
  void send_acknowledgement(congestion::Allowance& allowance);
  void submit(CopyJob job, std::span<const Copy> copies);
  void on_fault(const CopyJob& job);
  void complete(WorkRequest& receive);

  Context& context_;
  Outlet& outlet_;

  wire::Psn expected_;
  wire::Msn msn_;
  wire::Operation in_progress_ = wire::Operation::unknown;  // between a First and its Last
  Range write_left_;
  std::uint32_t write_length_ = 0;
  WorkRequest* receiving_ = nullptr;
  IntrusiveList<WorkRequest> receives_;
  std::unique_ptr<ResponseQueue> responses_;  // from the first READ or atomic on

  std::optional<wire::Syndrome> owed_;
  std::optional<Refusal> refusal_;
  std::uint32_t jobs_ = 0;
  bool gap_reported_ = false;
};

}  // namespace spindrift::transport
