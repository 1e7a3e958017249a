#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "engine/completion_queue.hpp"
#include "engine/core.hpp"
#include "engine/device.hpp"
#include "engine/srd_halves.hpp"
#include "engine/srq.hpp"
#include "engine/standard_halves.hpp"
#include "engine/work_rings.hpp"

namespace spindrift::engine {

/// A queue pair joins a transport's halves to an application's rings on one side and to a device on
/// the other. Only its own core may change it. No copy of its own may be pending when it is
/// modified or destroyed.
///
/// A host may have hundreds of thousands, and a test holds an idle one to 1 KiB of the heap.
class QueuePair final : public ListHook<QueuePair>, private transport::WorkQueues, private Timer {
 public:
  /// A pointer is null for what the type does not have. An XRC receiver has nothing of an
  /// application's.
  struct Parts {
    DeviceSlice& device;
    transport::CopyQueue& copies;
    transport::Memory* memory = nullptr;
    UseCounted* pd = nullptr;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    std::byte* send_ring = nullptr;
    std::byte* receive_ring = nullptr;
    Srq* srq = nullptr;
    std::shared_ptr<Xrcd> xrcd{};
    bool has_shadows = false;  // Its rings are a host's.
  };

  QueuePair(const Parts& parts, const abi::CreateQueuePair& request);
  ~QueuePair() override;

  wire::Qpn number() const { return context_.scope.user.qp; }
  ibv_qp_type type() const { return context_.type; }
  bool is_sprayed() const;
  bool has_failed() const { return context_.has_failed(); }
  /// Returns null for any other type of queue pair.
  srd::QueuePair* srd() {
    auto* halves = std::get_if<SrdHalves>(&halves_);
    return halves != nullptr ? &halves->queue_pair() : nullptr;
  }
  ibv_qp_attr attributes() const;
  QueuePairStatus status() const;
  abi::Payload payload() const;
  std::size_t ring_bytes() const {
    return (sends_ ? sends_->bytes() : 0) + (receives_ ? receives_->bytes() : 0);
  }
  bool has_listeners() const { return !listeners_.empty(); }
  bool is_first_listener(const EventSource& events) const { return listeners_.front() == &events; }
  void add_listener(EventSource& events) { listeners_.push_back(events); }

  /// Throws, having changed nothing, if the change is not allowed.
  void modify(const ibv_qp_attr& change, int mask);

  /// These return false if the queue pair is not listening for such a packet.
  bool receive(const Sender& sender, wire::Stretch& stretch);
  bool receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                        const wire::Packet& buffer);
  bool receive_congestion_notice(const wire::AddressPair& ends);
  void needs_attention() override {
    if (is_put_off_) [[unlikely]] {
      is_put_off_ = false;
      IntrusiveList<QueuePair, QueuePair>::remove(*this);
    }
    core().runnable.push_back(*this);
  }
  [[gnu::cold]] void put_off() override {
    is_put_off_ = true;
    core().put_off.push_back(*this);
  }
  void progress();
  /// A completion of its own has found no room.
  void on_overrun();

 private:
  using Halves = std::variant<StandardHalves, SrdHalves>;

  bool take_send(transport::WorkRequest& request) override;
  bool take_receive(transport::WorkRequest& request) override;
  bool has_send() override {
    return sends_ && sends_->has_any() && (!follows_bind_ || await_bind());
  }
  transport::Scope receive_scope(wire::Srqn srqn) const override;
  void complete_send(const transport::WorkRequest& request) override;
  void complete_receive(const transport::WorkRequest& request) override;
  void raise(ibv_event_type event) override;
  void on_failure(transport::Failure why, const transport::FailedRequest& request) override;
  void on_timer(Instant /*now*/) override { needs_attention(); }

  /// Gives the queue pair's number back if it throws.
  Halves make_halves(const abi::CreateQueuePair& request);
  /// Returns null for SRD.
  StandardHalves* standard() { return std::get_if<StandardHalves>(&halves_); }
  const StandardHalves* standard() const { return std::get_if<StandardHalves>(&halves_); }
  Core& core() const { return slice_.core(); }
  Device& device() const { return slice_.device(); }
  /// Applies the action to each object that must outlive this one.
  void for_each_used(void (UseCounted::*action)()) const;
  Srq* find_srq(wire::Srqn srqn) const;
  /// Returns false if the queue has overrun.
  bool report(CompletionQueue& completions, ibv_wc completion, bool solicited, abi::Origin origin);
  [[gnu::noinline]] void note_sent(const transport::WorkRequest& request) const;
  [[gnu::cold, gnu::noinline]] void diagnose(const std::optional<wire::AddressPair>& ends,
                                             bool has_timed_out) const;
  [[gnu::cold]] void raise_owed_events();
  /// Returns whether other cores have finished with the window's old key. If not, it looks again
  /// soon.
  [[gnu::cold, gnu::noinline]] bool await_bind();
  bool is_addressed() const { return abi::is_addressed(type()); }
  std::optional<wire::AddressPair> ends_of(const transport::WorkRequest& request) const;
  void publish_state();
  /// Sends the last ACK and gives a shared queue its receives back, before a reset or the end.
  void end_connection();

  DeviceSlice& slice_;
  CompletionQueue* send_completions_;
  CompletionQueue* receive_completions_;
  Srq* srq_;
  UseCounted* pd_;
  std::shared_ptr<Xrcd> xrcd_;
  IntrusiveList<EventSource> listeners_;
  std::optional<SendRing> sends_;
  std::optional<ReceiveRing> receives_;
  std::uint64_t completed_bytes_ = 0;
  /// It may be on the core's `put_off` list, which shares a hook with `runnable`.
  bool is_put_off_ : 1 = false;
  /// The latest request was a bind, on a device of several cores.
  bool follows_bind_ : 1 = false;
  bool has_shadows_ : 1;
  /// The responder has been flushed in ERR, and time-wait has begun.
  bool has_responded_last_ = false;
  std::uint8_t owed_events_ = 0;  // It has a bit for each event that has found no memory.
  transport::Failure failure_;
  transport::Context context_;
  Halves halves_;
};

}  // namespace spindrift::engine
