// A peer holds one SRD queue pair's messages for one channel. It lasts only as long as there are
// any, so a queue pair holds nothing for the peers that it is not talking to.
#pragma once

#include <optional>

#include "srd/context.hpp"
#include "srd/read_window.hpp"

namespace spindrift::srd {

class Peer;
class Requester;

/// A message stands for a request, from when it is taken until it completes.
class Message final : public ListHook<Peer>, public ListHook<Message>, public Timer {
 public:
  Message(TimerQueue& timers, Peer& its_peer, WorkRequest& its_request)
      : Timer(timers), peer(its_peer), request(its_request) {}

  bool is_read() const { return request.operation == wire::Operation::read; }
  bool has_failed() const { return request.status != IBV_WC_SUCCESS; }

  enum class Stage : std::uint8_t {
    sending,
    storing,  // Its immediate waits until all blocks have been stored.
    resting,  // It waits, because the peer had no receive.
    sent,
    given_up,  // No answer counts any more.
  };

  Peer& peer;
  WorkRequest& request;
  wire::MessageId id{};
  Stage stage = Stage::sending;
  std::uint32_t offset = 0;      // The next packet starts here.
  std::uint32_t unanswered = 0;  // This is in the units of wire::srd_amount().
  spray::Sequence latest{};      // Its latest packet has this number in the channel.
  /// A READ's turn is what its window will have received once all that may be ahead of it has come.
  std::optional<std::uint64_t> turn{};
  std::uint8_t timeouts = 0;  // They count from its last progress.
  std::uint8_t rnr_retries = 0;

 private:
  void on_timer(Instant now) override;
};

class Peer final : public spray::Flow,
                   public ListHook<Requester>,
                   public ListHook<ReadWindow>,
                   private Timer {
 public:
  Peer(Requester& requester, spray::Channel& channel, ReadWindow& window);
  ~Peer() override;

  spray::Channel& channel() const { return channel_; }
  Message* any_message() const { return messages_.front(); }

  void add(Message& message);
  /// Lets the message have turns until it leaves the stage of sending.
  void queue(Message& message);
  void set_unanswered(Message& message, std::uint32_t amount);
  /// Gives up all messages, and withdraws their packets.
  void give_up_all(ibv_wc_status status);

  sched::Demand demand() const override { return {.data = next() != nullptr}; }
  void produce(sched::Allowance& allowance, Instant now) override;
  void on_channel_change(bool was_open) override;

 private:
  void on_timer(Instant now) override;
  Message* next() const;
  bool awaits_answer(const Message& message) const;
  bool is_overdue(const Message& message) const;
  void offer();
  void start_period();

  Requester& requester_;
  spray::Channel& channel_;
  ReadWindow& window_;
  IntrusiveList<Message, Peer> messages_;
  // READs wait apart, so that their limit does not hold up the rest.
  IntrusiveList<Message, Message> reads_;
  IntrusiveList<Message, Message> others_;
  Instant period_began_{};
  std::uint8_t silent_periods_ = 0;
  bool has_been_open_;
  bool was_last_a_read_ = false;
};

}  // namespace spindrift::srd
