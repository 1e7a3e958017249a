#include "srd/peer.hpp"

#include "srd/requester.hpp"

namespace spindrift::srd {
namespace {

/// A request gets this status if its host does not speak SRD, or has never answered at all.
constexpr ibv_wc_status no_srd_there = IBV_WC_RESP_TIMEOUT_ERR;

}  // namespace

void Message::on_timer(Instant /*now*/) {
  if (stage == Stage::resting) peer.queue(*this);
}

Peer::Peer(Requester& requester, spray::Channel& channel, ReadWindow& window)
    : Timer(requester.services().timers),
      requester_(requester),
      channel_(channel),
      window_(window),
      has_been_open_(channel.is_open()) {
  channel.attach(*this);
  window.readers.push_front(*this);
  channel.hurry(requester.services().now);
  start_period();
}

Peer::~Peer() { channel_.detach(*this); }

void Peer::add(Message& message) {
  messages_.push_back(message);
  if (channel_.is_open() && !channel_.carries_srd()) {
    requester_.give_up(message, no_srd_there);
  } else {
    queue(message);
  }
}

void Peer::queue(Message& message) {
  // An immediate has waited a round trip already, and has no payload.
  if (std::exchange(message.stage, Message::Stage::sending) == Message::Stage::storing) {
    others_.push_front(message);
  } else {
    (message.is_read() ? reads_ : others_).push_back(message);
  }
  offer();
}

void Peer::offer() {
  if (demand().data) channel_.offer_when_sure(*this, requester_.services().now);
}

void Peer::set_unanswered(Message& message, std::uint32_t amount) {
  const std::uint32_t before = std::exchange(message.unanswered, amount);
  if (!message.is_read()) return;
  message.turn.reset();
  auto& readers = window_.readers;
  if (amount > before) {
    IntrusiveList<Peer, ReadWindow>::remove(*this);
    readers.push_back(*this);
  }
  if (!window_.change(before, amount)) return;
  for (Peer* each = readers.front(); each != nullptr; each = readers.after(*each)) each->offer();
}

Message* Peer::next() const {
  Message* read = window_.is_open() ? reads_.front() : nullptr;
  return read != nullptr && (!was_last_a_read_ || others_.empty()) ? read : others_.front();
}

void Peer::produce(sched::Allowance& allowance, Instant /*now*/) {
  const std::uint32_t block_size = requester_.services().block_size(channel_);
  while (allowance.permits_data()) {
    Message* message = next();
    if (message == nullptr || !requester_.send_next(*message, block_size, allowance)) return;
    was_last_a_read_ = message->is_read();
  }
}

void Peer::give_up_all(ibv_wc_status status) {
  channel_.withdraw(*this);
  for (Message* each = messages_.front(); each != nullptr; each = messages_.after(*each))
    requester_.give_up(*each, status);
}

void Peer::on_channel_change(bool /*was_open*/) {
  // Nobody can say whether these took effect, so they must not be sent again.
  for (Message* each = messages_.front(); each != nullptr; each = messages_.after(*each)) {
    if (each->unanswered > 0) requester_.give_up(*each, IBV_WC_RETRY_EXC_ERR);
  }
  if (!channel_.is_open()) return;
  has_been_open_ = true;
  channel_.carries_srd() ? offer() : give_up_all(no_srd_there);
}

void Peer::start_period() {
  period_began_ = requester_.services().now;
  wake_by(transport::ack_deadline(requester_.attributes().timeout, period_began_));
}

/// The peer's channel has had the message's packets, and only the answer is missing.
bool Peer::awaits_answer(const Message& message) const {
  return message.unanswered > 0 && message.request.jobs == 0 &&
         channel_.has_delivered(message.latest);
}

/// A READ is not overdue while it may be waiting behind other READs at the peer.
bool Peer::is_overdue(const Message& message) const {
  return !message.is_read() || window_.latest_data <= period_began_ ||
         window_.received() >= *message.turn;
}

void Peer::on_timer(Instant /*now*/) {
  const std::uint8_t retries = requester_.attributes().retry_cnt;
  if (channel_.was_live_after(period_began_)) {
    silent_periods_ = 0;
  } else if (silent_periods_++ >= retries) {
    silent_periods_ = 0;
    give_up_all(has_been_open_ ? IBV_WC_RETRY_EXC_ERR : no_srd_there);
  }
  for (Message* each = messages_.front(); each != nullptr; each = messages_.after(*each)) {
    if (!awaits_answer(*each)) continue;
    if (each->is_read() && !each->turn) each->turn = window_.asked();
    // The first period may have been all but over when it was sent.
    if (is_overdue(*each) && each->timeouts++ > retries)
      requester_.give_up(*each, IBV_WC_RETRY_EXC_ERR);
  }
  start_period();
}

}  // namespace spindrift::srd
