// This half of an SRD queue pair sends requests and completes them, each by itself.
//
// The channel repairs loss, so nothing is sent twice unless the peer has said that it did not take
// it. A message completes when every packet of it has been answered.
#pragma once

#include "srd/endpoint.hpp"

namespace spindrift::srd {

class Requester final : transport::CopyListener {
 public:
  Requester(transport::Context& context, Endpoint& endpoint, wire::MessageId first)
      : context_(context), endpoint_(endpoint), next_id_(first) {}
  ~Requester() override { reset(); }

  /// The response holds answers or a READ's data, and lies in `frame`.
  void on_response(const spray::Channel& channel, const wire::SrdPacket& response,
                   const wire::Packet& frame);
  /// Completes what can be completed, and takes what has been posted.
  void progress();
  /// The queue pair has entered ERR.
  void on_failure();
  /// Forgets all messages. No copy may be pending.
  void reset();

  // Its peers use the following.
  const Services& services() const { return endpoint_.services; }
  const transport::Attributes& attributes() const { return context_.attributes; }
  /// Returns false if there is no buffer, or no memory.
  bool send_next(Message& message, std::uint32_t block_size, sched::Allowance& allowance);
  /// Fails the message without waiting for its answers.
  void give_up(Message& message, ibv_wc_status status);

 private:
  enum class Id : std::uint32_t {};

  void on_copied(transport::CopyJob& job, transport::CopyOutcome outcome) override;
  bool has_independent_jobs() const override { return true; }

  // requester.cpp
  /// Throws, having changed nothing, if there is no memory.
  void admit(WorkRequest& request);
  Peer& peer_on(spray::Channel& channel);
  wire::SrdHeaders headers_for(const Message& message, std::uint32_t block_size) const;
  void submit(Message& message, transport::CopyJob&& job, std::span<const transport::Copy> copies);

  // requester_completion.cpp
  Message* find(const spray::Channel& channel, wire::Qpn source, wire::MessageId id,
                std::uint32_t amount) const;
  bool on_answer(Message& message, const wire::SrdAnswer& answer);
  bool on_data(Message& message, const wire::SrdPacket& data, const wire::Packet& frame);
  void rest(Message& message, std::uint8_t rnr_timer) const;
  /// Sends no more of the message. It completes once what was sent has been answered.
  static void fail(Message& message, ibv_wc_status status);
  void count_off(Message& message, std::uint32_t amount);
  void advance(Message& message);
  /// Returns whether the message's peer has gone with it.
  bool forget(Message& message);

  transport::Context& context_;
  Endpoint& endpoint_;
  FlatIndex<Id, Message> by_id_;
  FlatIndex<wire::ChannelId, Peer> by_channel_;
  IntrusiveList<Peer, Requester> peers_;
  IntrusiveList<Message, Message> finished_;
  WorkRequest* unadmitted_ = nullptr;  // This request has been taken, and waits for memory.
  wire::MessageId next_id_;  // The ids go on after a reset, so that a late answer finds no message.
};

}  // namespace spindrift::srd
