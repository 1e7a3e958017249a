// The responder executes the peer's requests (9.7.4) and, if it is reliable, answers them (9.7.5).
// If it is not, it drops a message that it cannot serve.
//
// Stores, responses and acknowledgements all pass through one copy queue, so no answer can leave
// before the stores that it vouches for.
#pragma once

#include <memory>
#include <optional>

#include "base/intrusive_list.hpp"
#include "sched/tx_scheduler.hpp"
#include "transport/context.hpp"
#include "transport/response_queue.hpp"
#include "transport/write_tail.hpp"

namespace spindrift::transport {

class Responder final : CopyListener {
 public:
  Responder(Context& context, PacketSink& sink) : context_(context), sink_(sink) {}
  ~Responder() override;

  PacketSink& sink() const { return sink_; }
  /// Call it on entering RTR.
  void start() { expected_ = wire::Psn{context_.attributes.rq_psn}; }

  void on_request(wire::Stretch& request);
  void on_datagram(const wire::Segment& datagram, wire::ByteView ip_header,
                   const wire::Packet& frame);
  sched::Demand demand() const;
  void produce(sched::Allowance& allowance);
  /// Returns whether all that it has to say is an ACK.
  bool owes_only_ack() const;
  /// Gives that ACK to the sink as a job with no packet, behind the stores that it vouches for.
  void queue_bare_ack();
  /// Returns whether the queue pair has failed, and has completed every receive that it took.
  bool is_flushed() const { return context_.has_failed() && receives_.empty() && jobs_ == 0; }
  /// This ACK covers all that the responder has executed.
  struct LastAck {
    wire::Psn psn;
    wire::Msn msn;
    bool is_owed;
  };
  /// Returns nothing if the peer has sent nothing. No store may be pending.
  std::optional<LastAck> last_ack() const;
  /// Call it before a reset or the queue pair's end, so that a shared queue gets its receives back.
  void flush_receives_in_hand();
  /// Completes the receives that can be completed.
  void progress();

 private:
  enum class Phase : std::uint8_t {
    in_sequence,
    awaiting_resend,  // A sequence or RNR NAK is out, so later PSNs get no further NAK (C9-114).
    refusing,         // It takes no more requests, and owes the NAK that `refusal_` describes.
    refused,          // That NAK is queued or needless. The queue pair fails after its last job.
  };

  /// A refusal names a request that cannot be served, and the NAK for it.
  struct Refusal {
    wire::Psn psn{};
    wire::NakCode code{};
    bool reported_by_completion = false;
    wire::Operation operation = wire::Operation::unknown;
    bool has_range = false;  // The range is kept in `write_left_`, to keep a queue pair small.

    Failure::Cause cause() const {
      using enum Failure::Cause;
      if (code == wire::NakCode::remote_access) return no_access;
      if (code != wire::NakCode::invalid_request) return unusable_memory;
      return reported_by_completion ? receive_too_short : invalid_request;
    }
  };

  void on_copied(CopyJob& job, CopyOutcome outcome) override;

  bool has_refusal() const { return phase_ >= Phase::refusing; }

  // responder.cpp
  bool check_sequence(wire::Stretch& request);
  bool is_in_place(const wire::Stretch& request) const;
  bool check_access(const wire::Stretch& request, unsigned access);
  Scope remote_scope(wire::Srqn srq) const;
  void on_write(const wire::Stretch& request, const Scope& scope);
  void on_read(const wire::Stretch& request, const Scope& scope);
  void on_atomic(const wire::Stretch& request, const Scope& scope);
  void on_duplicate(const wire::Stretch& request);
  Response* remember(const wire::Stretch& request, const Response& response);
  void accept(const wire::Stretch& request, std::uint32_t packets);
  [[gnu::cold, gnu::noinline]] void refuse(const wire::Stretch& request, wire::NakCode code);
  /// Stops at the request that has this PSN, whose memory has turned out to be out of reach.
  [[gnu::cold, gnu::noinline]] void refuse_late(wire::Psn psn);
  /// Says which request has just been refused, for the log.
  void blame(wire::Operation operation, const std::optional<Sge>& range);
  Sge whole_write() const;
  void drop_message();
  void stop(wire::NakCode code, wire::Psn psn, bool reported_by_completion = false);
  void submit(CopyJob&& job, Memory* memory = nullptr, std::span<const Copy> copies = {});
  void submit_store(WorkRequest* receive, std::span<const wire::Packet> buffers, Memory* memory,
                    const CopyList& list);

  // responder_receives.cpp
  WorkRequest* take_receive();
  bool begin_receive();
  bool check_length(std::size_t size);
  bool store(std::span<const wire::Piece> pieces, std::uint32_t size,
             std::span<const wire::Packet> buffers);
  bool store(wire::ByteView bytes, const wire::Packet& frame);
  void on_send(const wire::Stretch& request);
  void end_receive(const wire::Headers& last);
  void refuse_receive(WorkRequest& receive, ibv_wc_status status, wire::Psn psn);
  void fail_receive_of_write();
  [[gnu::cold, gnu::noinline]] void fail_for_refusal();
  bool can_complete(const WorkRequest& receive) const;

  // responder_answers.cpp
  Response* oldest_pending() const { return responses_ ? responses_->oldest_pending() : nullptr; }
  bool has_said_all() const;
  bool owes_acknowledgement() const { return has_refusal() || owed_; }
  bool send_response(Response& response, sched::Allowance& allowance);
  void send_acknowledgement(sched::Allowance& allowance);

  Context& context_;
  PacketSink& sink_;

  wire::Psn expected_;
  wire::Msn msn_;
  /// It is set between a First and its Last.
  wire::Operation in_progress_ = wire::Operation::unknown;
  std::uint16_t held_of_expected_ = 0;  // So many bytes of PSN `expected_` have come already.
  wire::Srqn srq_{};                    // The present message names this XRC queue.
  Sge write_left_;
  WriteTail write_tail_;
  std::uint32_t write_length_ = 0;
  std::uint32_t jobs_ = 0;
  /// UC keeps this receive for the next message if the present one is dropped.
  WorkRequest* receiving_ = nullptr;
  IntrusiveList<WorkRequest> receives_;
  std::unique_ptr<ResponseQueue> responses_;  // The first READ or atomic creates it.

  Refusal refusal_;
  wire::Psn write_start_;  // The latest WRITE began with this PSN.
  std::optional<wire::Syndrome> owed_;
  Phase phase_ = Phase::in_sequence;
};

}  // namespace spindrift::transport
