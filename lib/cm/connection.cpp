#include "cm/connection.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/allocation.hpp"
#include "base/mistake.hpp"
#include "base/refusal.hpp"

namespace spindrift::cm {
namespace {

using wire::CmKind;
using wire::CmMessage;

constexpr Duration time_of(std::uint8_t exponent) {
  return Duration{std::int64_t{4096} << exponent};
}

// A REQ announces its CM response timeout and its maximum of CM retries (12.6.5). These are
// Linux's, and come to a minute. The first resends go sooner, because a lost message is no rarity
// on Ethernet.
constexpr std::uint8_t response_timeout = 20;
constexpr std::uint8_t retries = 15;
constexpr Duration first_backoff = 10ms;
constexpr Duration patience = (retries + 1) * time_of(response_timeout);
/// An MRA asks for this service timeout, while the application makes up its mind.
constexpr std::uint8_t service_timeout = 24;
constexpr Duration time_wait = 1s;

/// An MRA and a REJ say in these terms which message they answer (tables 107 and 108).
constexpr std::uint8_t answers_request = 0;
constexpr std::uint8_t answers_reply = 1;
constexpr std::uint8_t answers_neither = 2;

}  // namespace

CmMessage rejection_of(const CmMessage& message, std::uint16_t reason) {
  CmMessage answer{.kind = CmKind::reject, .transaction = message.transaction};
  if (message.kind == CmKind::datagram_request) {
    constexpr std::uint16_t unsupported = 1;
    constexpr std::uint16_t rejected = 2;
    answer.kind = CmKind::datagram_reply;
    answer.local_id = message.local_id;
    answer.service = message.service;
    answer.status = reason == reject_reason::no_listener ? unsupported : rejected;
  } else {
    answer.local_id = message.remote_id;
    answer.remote_id = message.local_id;
    answer.answered = message.kind == CmKind::request ? answers_request : answers_reply;
    answer.status = reason;
  }
  return answer;
}

void check_private_data(std::size_t size, std::size_t room) {
  if (size > room) fail_because(EINVAL, "private_data_len is ", size, "; expected at most ", room);
}

CmMessage disconnect_reply_to(const CmMessage& request) {
  return {.kind = CmKind::disconnect_reply,
          .transaction = request.transaction,
          .local_id = request.remote_id,
          .remote_id = request.local_id};
}

bool may_be_from(const CmMessage& rejection, const CmMessage& introduction) {
  return rejection.info_size < sizeof rejection.guid || rejection.guid == introduction.guid;
}

void turn_down(Context& context, const Connection::Path& path, const CmMessage& request,
               std::uint16_t reason) {
  ++context.counters.rejects_sent;
  path.adapter->send(path.ends, path.traffic_class, rejection_of(request, reason));
}

Connection::Connection(Context& context, Keeper& keeper, const Path& path, std::uint32_t id,
                       Role role, const CmMessage& request)
    : Timer(context.timers),
      context_(context),
      keeper_(keeper),
      path_(path),
      id_(id),
      role_(role),
      starting_psn_(wire::Psn{context.random.secret()}.value()),
      request_(request) {
  if (role == Role::passive) {
    remote_id_ = request.local_id;
    return;
  }
  request_.transaction = context.random.secret();
  request_.local_id = id;
  request_.psn = starting_psn_;
  request_.local_response_timeout = request_.remote_response_timeout = response_timeout;
  request_.retries = retries;
  ++context_.counters.requests_sent;
  send_until_answered(State::requesting, request_);
}

const CmMessage* Connection::peer() const {
  if (role_ == Role::passive) return &request_;
  return reply_ ? &*reply_ : nullptr;
}

CmMessage Connection::compose(CmKind kind) const {
  return {.kind = kind,
          .transaction = request_.transaction,
          .local_id = id_,
          .remote_id = remote_id_.value_or(0)};
}

void Connection::send(const CmMessage& message) const {
  path_.adapter->send(path_.ends, path_.traffic_class, message);
}

void Connection::send_until_answered(State state, const CmMessage& message) {
  send(message);
  repeat_until_answered(state, message);
}

void Connection::repeat_until_answered(State state, const CmMessage& message) {
  state_ = state;
  repeated_ = message;
  backoff_ = first_backoff;
  resend_at_ = context_.now + backoff_;
  give_up_at_ = context_.now + patience;
  was_granted_time_ = false;
  wake_by(resend_at_);
}

void Connection::enter_time_wait(std::optional<CmMessage> last_word) {
  state_ = State::time_wait;
  repeated_ = last_word;
  if (last_word) send(*last_word);
  resend_at_ = never;
  give_up_at_ = context_.now + time_wait;
  wake_by(give_up_at_);
}

void Connection::establish() {
  assert(state_ == State::replying || state_ == State::replied_to);
  state_ = State::established;
  was_established_ = true;
  resend_at_ = give_up_at_ = never;
  ++context_.counters.established;
}

void Connection::tell(News news, const CmMessage& cause) {
  if (observer_ != nullptr) observer_->on_news(news, cause);
}

// ---- The application's moves

void Connection::send_reply(CmMessage reply) {
  require(!is_over(), EINVAL);  // That the peer has given up is no mistake.
  if (state_ != State::requested)
    fail_because(EINVAL,
                 "the id has no request to answer; accept the id of a CONNECT_REQUEST, once");
  reply.transaction = request_.transaction;
  if (is_datagram()) {
    reply.local_id = request_.local_id;
    reply.service = request_.service;
    enter_time_wait(reply);
    return;
  }
  reply.local_id = id_;
  reply.remote_id = request_.local_id;
  reply.psn = starting_psn_;
  send_until_answered(State::replying, reply_.emplace(reply));
}

void Connection::confirm() {
  require(state_ == State::replied_to, EINVAL);
  establish();
  send(compose(CmKind::ready));
}

void Connection::reject(std::uint16_t reason, std::span<const std::uint8_t> private_data) {
  require(!is_over(), EINVAL);
  if (state_ == State::established)
    fail_because(EINVAL, "the connection is established; end it with rdma_disconnect");
  CmMessage rejection = compose(CmKind::reject);
  rejection.status = reason;
  if (state_ == State::requested) {
    rejection = rejection_of(request_, reason);
    if (!is_datagram()) rejection.local_id = id_;
  } else {
    rejection.answered = state_ == State::replied_to ? answers_reply : answers_neither;
  }
  // Linux finds the connection by this, since the sender may never have learnt the other's id.
  if (reason == reject_reason::timeout) {
    rejection.guid = path_.adapter->guid();
    rejection.info_size = sizeof rejection.guid;
  }
  check_private_data(private_data.size(), wire::private_data_size(rejection.kind));
  std::ranges::copy(private_data, rejection.private_data.begin());
  ++context_.counters.rejects_sent;
  enter_time_wait(rejection);
}

void Connection::assume_ready() {
  require(state_ != State::established, EISCONN);
  require(state_ == State::replying, EINVAL);
  tell(News::established);
  establish();
}

/// A DREQ names the receiver's queue pair (table 112), and is repeated until a DREP comes.
void Connection::disconnect() {
  if (!reply_ || (state_ != State::established && state_ != State::replying)) return;
  CmMessage request = compose(CmKind::disconnect_request);
  request.transaction = context_.random.secret();
  const std::uint32_t active = request_.qp;
  const std::uint32_t passive = std::max(reply_->qp, reply_->xrc_qp);
  request.qp = role_ == Role::passive ? active : passive;
  path_.adapter->send_after_last_ack(wire::Qpn{role_ == Role::passive ? passive : active},
                                     path_.ends, path_.traffic_class, request);
  repeat_until_answered(State::disconnecting, request);
}

/// An active end that gives up before the REP rejects with a timeout, and any other as the
/// consumer.
void Connection::abandon() {
  observer_ = nullptr;
  disconnect();
  if (is_over()) return;
  if (state_ != State::requesting) {
    reject(reject_reason::consumer, {});
  } else if (is_datagram()) {
    enter_time_wait();
  } else {
    reject(reject_reason::timeout, {});
  }
}

// ---- The peer's moves

bool Connection::on_message(const CmMessage& message) {
  const bool expects_datagram = message.kind >= CmKind::datagram_request;
  if (expects_datagram != is_datagram() || (remote_id_ && message.local_id != *remote_id_)) {
    return false;
  }
  switch (message.kind) {
    case CmKind::request:
    case CmKind::datagram_request: return on_repeat(answers_request);
    case CmKind::reply:
      return role_ == Role::active && (reply_ ? on_repeat(answers_reply) : on_reply(message));
    case CmKind::receipt: return on_receipt(message);
    case CmKind::ready:
      if (state_ != State::replying) return false;
      assume_ready();
      return true;
    case CmKind::reject:
      if (state_ == State::requesting && message.status == reject_reason::invalid_mtu &&
          on_invalid_mtu(message))
        return true;
      [[fallthrough]];
    case CmKind::datagram_reply:
      if (is_over() || (is_datagram() && role_ == Role::passive)) return false;
      if (peer() != nullptr && !may_be_from(message, *peer())) return false;
      tell(is_datagram() && message.status == 0 ? News::established : News::rejected, message);
      enter_time_wait();
      return true;
    case CmKind::disconnect_request: on_disconnect_request(message); return true;
    case CmKind::disconnect_reply:
      if (state_ != State::disconnecting) return false;
      tell(News::disconnected);
      enter_time_wait();
      return true;
  }
  return false;
}

/// A repeated REQ or REP means that the answer was lost or is late. It gets the same answer again,
/// or an MRA while the application has yet to decide.
bool Connection::on_repeat(std::uint8_t answered) {
  if (state_ == State::requested || state_ == State::replied_to) {
    if (is_datagram()) return true;  // SIDR has no MRA.
    CmMessage receipt = compose(CmKind::receipt);
    receipt.answered = answered;
    receipt.service_timeout = service_timeout;
    send(receipt);
  } else if (state_ == State::established) {
    if (role_ == Role::active) send(compose(CmKind::ready));
  } else if (repeated_) {
    send(*repeated_);
  }
  return true;
}

/// A REP for a request that has been given up is rejected as a stale connection.
bool Connection::on_reply(const CmMessage& reply) {
  if (state_ != State::requesting) {
    send(rejection_of(reply, reject_reason::stale));
    return false;
  }
  tell(News::replied, reply);
  state_ = State::replied_to;
  resend_at_ = give_up_at_ = never;
  remote_id_ = reply.local_id;
  reply_ = reply;
  return true;
}

/// The peer's link is narrower than ours, so the request goes again with the next smaller MTU. It
/// is a new transaction, so that a late REJ of the last one lowers the MTU no further. Returns
/// false if there is nothing left to try.
bool Connection::on_invalid_mtu(const CmMessage& rejection) {
  if (rejection.transaction != request_.transaction) return true;
  if (request_.mtu <= IBV_MTU_256) return false;
  --request_.mtu;
  request_.transaction = context_.random.secret();
  send_until_answered(State::requesting, request_);
  return true;
}

bool Connection::on_receipt(const CmMessage& receipt) {
  if (state_ != State::requesting && state_ != State::replying) return false;
  // An MRA extends the wait by its service timeout. It does so only once, or an application that
  // never answers could keep its peer for ever.
  if (!std::exchange(was_granted_time_, true)) {
    give_up_at_ += time_of(std::min(receipt.service_timeout, service_timeout));
  }
  return true;
}

/// A DREQ gets its DREP in any state, also in time-wait. It gets it at once, so that the peer does
/// not wait on our application.
void Connection::on_disconnect_request(const CmMessage& request) {
  if (state_ == State::time_wait) return send(disconnect_reply_to(request));
  if (state_ == State::replying) assume_ready();
  if (state_ >= State::established) {
    tell(News::disconnected);
  } else {
    tell(News::rejected, rejection_of(request, reject_reason::consumer));
  }
  send(disconnect_reply_to(request));
  enter_time_wait();
}

/// An exchange whose retries have run out enters time-wait, and the end of time-wait destroys the
/// connection.
void Connection::give_up() {
  if (state_ == State::time_wait) {
    if (observer_ != nullptr) observer_->on_time_wait_over(was_established_);
    return keeper_.destroy(*this);
  }
  const bool was_leaving = state_ == State::disconnecting;
  tell(was_leaving ? News::disconnected : News::timed_out);
  ++context_.counters.timeouts;
  if (was_leaving || is_datagram()) {
    enter_time_wait();
  } else {
    reject(reject_reason::timeout, {});
  }
}

void Connection::on_timer(Instant now) {
  if (now >= give_up_at_) {
    if (!try_allocating(context_.allocation_failures, [this] { give_up(); }))
      wake_by(now + allocation_retry);
    return;
  }
  if (now >= resend_at_ && repeated_) {
    ++context_.counters.resent;
    send(*repeated_);
    backoff_ = std::min(2 * backoff_, time_of(response_timeout));
    resend_at_ = now + backoff_;
  }
  wake_by(std::min(resend_at_, give_up_at_));
}

}  // namespace spindrift::cm
