// What a host owes the requests that came through one channel. It belongs to no queue pair, so it
// can also say that there is none, and answers outlive the queue pair that gave them.
#pragma once

#include "srd/context.hpp"

namespace spindrift::srd {

class Answerer;
class Endpoint;

/// An answer to one request packet, or the data that a READ has yet to get.
struct Debt : ListHook<> {
  Debt(Answerer& to, std::uint32_t its_epoch, wire::Qpn from, const wire::SrdHeaders& its_reply,
       std::uint32_t its_size)
      : answerer(to), epoch(its_epoch), local(from), reply(its_reply), size(its_size) {}

  Answerer& answerer;
  std::uint32_t epoch;
  wire::Qpn local;
  wire::SrdHeaders reply;  // of the next data
  std::uint32_t size;
  wire::SrdStatus status = wire::SrdStatus::done;
};

class Answerer final : public spray::Flow, public ListHook<>, public ListHook<Answerer> {
 public:
  Answerer(Endpoint& endpoint, spray::Channel& channel);
  ~Answerer() override;

  const spray::Channel& channel() const { return channel_; }
  std::size_t debt_count() const { return debt_count_; }

  /// Each debt comes back through one of the next three.
  Debt& incur(const wire::SrdPacket& request);
  void answer(Debt& debt, wire::SrdStatus status);
  /// Its blocks are fetched in turn, with Responder::fetch().
  void queue_read(Debt& debt);
  /// With a block that was fetched, or with none if that has failed.
  void send_data(Debt& debt, wire::Packet packet, Bytes charge);

  congestion::Demand demand() override { return {!answers_.empty(), !reads_.empty()}; }
  void produce(congestion::Allowance& allowance, Instant now) override;
  void on_channel_change(bool was_open) override;

 private:
  Debt& create(wire::Qpn local, const wire::SrdHeaders& reply, std::uint32_t size);
  bool send_answers(congestion::Allowance& allowance);
  bool fetch_block(Debt& read, congestion::Allowance& allowance);
  void discharge(Debt& debt);
  void forget_all();

  Endpoint& endpoint_;
  spray::Channel& channel_;
  IntrusiveList<Debt> answers_;
  IntrusiveList<Debt> reads_;
  std::size_t debt_count_ = 0;
  std::uint32_t epoch_ = 0;  // counts the channel's restarts
};

}  // namespace spindrift::srd
