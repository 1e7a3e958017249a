// An ACK flow sends what a host owes the requests that came through one channel. It belongs to no
// queue pair, so it can also say that there is none, and answers outlive the queue pair that gave
// them.
#pragma once

#include "srd/context.hpp"

namespace spindrift::srd {

class AckFlow;
class Endpoint;

/// A pending ACK is an answer to one request packet, or the data that a READ has yet to get.
struct PendingAck : ListHook<> {
  PendingAck(AckFlow& to, std::uint32_t its_epoch, wire::Qpn from,
             const wire::SrdHeaders& its_reply, std::uint32_t its_size)
      : ack_flow(to), epoch(its_epoch), local(from), reply(its_reply), size(its_size) {}

  AckFlow& ack_flow;
  std::uint32_t epoch;
  wire::Qpn local;
  wire::SrdHeaders reply;  // The next data packet gets these headers.
  std::uint32_t size;
  wire::SrdStatus status = wire::SrdStatus::done;
};

class AckFlow final : public spray::Flow, public ListHook<>, public ListHook<AckFlow> {
 public:
  AckFlow(Endpoint& endpoint, spray::Channel& channel);
  ~AckFlow() override;

  const spray::Channel& channel() const { return channel_; }
  std::size_t pending_count() const { return pending_count_; }

  /// Each pending ACK comes back through one of the next three.
  PendingAck& add_pending(const wire::SrdPacket& request);
  void answer(PendingAck& pending, wire::SrdStatus status);
  /// The READ's blocks are fetched in turn, with Responder::fetch().
  void queue_read(PendingAck& pending);
  /// `packet` holds a block that was fetched, or is null if the fetch has failed.
  void send_data(PendingAck& pending, wire::Packet packet, Bytes charge);

  sched::Demand demand() const override { return {!answers_.empty(), !reads_.empty()}; }
  void produce(sched::Allowance& allowance, Instant now) override;
  void on_channel_change(bool was_open) override;

 private:
  PendingAck& create(wire::Qpn local, const wire::SrdHeaders& reply, std::uint32_t size);
  bool send_answers(sched::Allowance& allowance);
  bool fetch_block(PendingAck& read, sched::Allowance& allowance);
  void remove_pending(PendingAck& pending);
  void forget_all();

  Endpoint& endpoint_;
  spray::Channel& channel_;
  IntrusiveList<PendingAck> answers_;
  IntrusiveList<PendingAck> reads_;
  std::size_t pending_count_ = 0;
  std::uint32_t epoch_ = 0;  // It counts the channel's restarts.
};

}  // namespace spindrift::srd
