// This file follows messages to their completion, through answers, data and giving up.
#include "srd/requester.hpp"

#include <cassert>

namespace spindrift::srd {
namespace {

/// The wait for a receive doubles this often, or a full queue of SENDs would keep a channel full.
constexpr std::uint8_t max_rnr_doublings = 6;

/// A refusal gets the status that EFA gives it.
ibv_wc_status status_of(wire::SrdStatus refusal) {
  switch (refusal) {
    case wire::SrdStatus::no_qp: return IBV_WC_REM_INV_RD_REQ_ERR;
    case wire::SrdStatus::no_access: return IBV_WC_REM_ACCESS_ERR;
    case wire::SrdStatus::receive_too_short: return IBV_WC_REM_INV_REQ_ERR;
    case wire::SrdStatus::receive_unusable: return IBV_WC_REM_OP_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

}  // namespace

void Requester::on_response(const spray::Channel& channel, const wire::SrdPacket& response,
                            const wire::Packet& frame) {
  ++context_.traffic.rx_packets;
  std::uint64_t& ignored = services().counters.srd_ignored;
  if (response.kind == wire::SrdKind::data) {
    Message* message =
        find(channel, response.source, response.message, wire::srd_amount(response.payload.size()));
    if (message == nullptr || !on_data(*message, response, frame)) ++ignored;
    return;
  }
  for (std::size_t at = 0; at < response.payload.size(); at += wire::SrdAnswer::size) {
    const auto answer = wire::SrdAnswer::read(&response.payload[at]);
    Message* message = find(channel, response.source, answer.message, answer.amount);
    if (message == nullptr || !on_answer(*message, answer)) ++ignored;
  }
}

/// Finds only a message that went to this sender, and that awaits at least so much.
Message* Requester::find(const spray::Channel& channel, wire::Qpn source, wire::MessageId id,
                         std::uint32_t amount) const {
  Message* message = by_id_.find(Id{id.value()});
  const bool fits = message != nullptr && &message->peer.channel() == &channel &&
                    message->request.remote_qp == source && amount > 0 &&
                    amount <= message->unanswered;
  return fits ? message : nullptr;
}

bool Requester::on_answer(Message& message, const wire::SrdAnswer& answer) {
  if (const auto rnr_timer = answer.rnr_timer()) {
    const WorkRequest& request = message.request;
    const bool takes_a_receive = request.operation == wire::Operation::send ||
                                 request.immediate_kind == wire::ImmediateKind::immediate;
    if (!takes_a_receive || message.stage != Message::Stage::sent ||
        answer.amount != message.unanswered) {
      return false;
    }
    // Of a WRITE of several blocks, only the immediate has to go again.
    if (answer.amount >= request.length) message.offset = 0;
    rest(message, *rnr_timer);
  } else if (answer.status != wire::SrdStatus::done) {
    fail(message, status_of(answer.status));
  } else if (message.is_read()) {
    return false;  // Only its data can make a READ succeed.
  }
  count_off(message, answer.amount);
  return true;
}

void Requester::rest(Message& message, std::uint8_t rnr_timer) const {
  ++services().counters.rnr_nak_retry_err;
  const std::uint8_t allowed = attributes().rnr_retry;
  if (allowed != transport::retry_for_ever && message.rnr_retries >= allowed)
    return fail(message, IBV_WC_RNR_RETRY_EXC_ERR);
  const Duration first = transport::rnr_delay(rnr_timer);
  const Duration backed_off = first * (1 << message.rnr_retries);
  message.rnr_retries = std::min<std::uint8_t>(message.rnr_retries + 1, max_rnr_doublings);
  message.stage = Message::Stage::resting;
  message.wake_by(services().now + std::max(first, std::min<Duration>(backed_off, 10ms)));
}

bool Requester::on_data(Message& message, const wire::SrdPacket& data, const wire::Packet& frame) {
  const WorkRequest& request = message.request;
  if (!message.is_read() || data.rkey != request.rkey || data.length != request.length ||
      data.address != request.remote_address + data.offset ||
      data.offset + data.payload.size() > message.offset) {
    return false;
  }
  transport::CopyList list;
  if (!list.plan(context_.scope, request, data.offset, transport::Copy::store(0, data.payload))) {
    fail(message, IBV_WC_LOC_PROT_ERR);
  } else if (!message.has_failed()) {
    submit(message, {.kind = transport::CopyJob::Kind::store, .packet = frame}, list.copies());
  }
  count_off(message, wire::srd_amount(data.payload.size()));
  return true;
}

void Requester::count_off(Message& message, std::uint32_t amount) {
  message.timeouts = 0;
  message.peer.set_unanswered(message, message.unanswered - std::min(amount, message.unanswered));
  advance(message);
}

void Requester::fail(Message& message, ibv_wc_status status) {
  if (!message.has_failed()) message.request.status = status;
  if (message.stage == Message::Stage::given_up) return;
  message.stage = Message::Stage::sent;
  IntrusiveList<Message, Message>::remove(message);
}

void Requester::give_up(Message& message, ibv_wc_status status) {
  const bool is_decided =
      // At most its stores remain.
      message.stage >= Message::Stage::sent && message.unanswered == 0;
  if (!is_decided) fail(message, status);
  message.stage = Message::Stage::given_up;
  count_off(message, message.unanswered);
}

void Requester::advance(Message& message) {
  if (message.unanswered > 0 || message.request.jobs > 0) return;
  if (message.stage == Message::Stage::storing) {
    message.peer.queue(message);
  } else if (message.stage >= Message::Stage::sent) {
    finished_.push_back(message);
    context_.queues.needs_attention();
  }
}

void Requester::on_failure() {
  for (Peer* peer = peers_.front(); peer != nullptr; peer = peers_.after(*peer))
    peer->give_up_all(IBV_WC_WR_FLUSH_ERR);
}

void Requester::reset() {
  if (unadmitted_ != nullptr)
    context_.services.requests.release(*std::exchange(unadmitted_, nullptr));
  while (Peer* peer = peers_.front()) {
    peer->channel().withdraw(*peer);
    for (bool is_last = false; !is_last;) {
      Message& message = *peer->any_message();
      assert(message.request.jobs == 0);
      peer->set_unanswered(message, 0);
      context_.services.requests.release(message.request);
      is_last = forget(message);
    }
  }
}

bool Requester::forget(Message& message) {
  Peer& peer = message.peer;
  by_id_.erase(Id{message.id.value()});
  endpoint_.messages.destroy(message);
  if (peer.any_message() != nullptr) return false;
  by_channel_.erase(peer.channel().id());
  endpoint_.peers.destroy(peer);
  return true;
}

}  // namespace spindrift::srd
