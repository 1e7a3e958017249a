#include "transport/requester.hpp"

#include <algorithm>
#include <cstring>

namespace spindrift::transport {
namespace {

using wire::Operation;

constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint64_t ack_interval = 16;

ibv_wc_status status_of_nak(std::uint8_t code) {
  switch (static_cast<wire::NakCode>(code)) {
    case wire::NakCode::invalid_request: return IBV_WC_REM_INV_REQ_ERR;
    case wire::NakCode::remote_access: return IBV_WC_REM_ACCESS_ERR;
    case wire::NakCode::remote_operation: return IBV_WC_REM_OP_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

ibv_wc_status check_locally(const WorkRequest& request, const Context& context) {
  const std::uint64_t longest = context.type == IBV_QPT_UD ? context.mtu() : limits::message_size;
  if (request.length > longest || (request.is_atomic() && request.length < sizeof(std::uint64_t))) {
    return IBV_WC_LOC_LEN_ERR;
  }
  const unsigned access = request.awaits_response() ? IBV_ACCESS_LOCAL_WRITE : 0;
  return is_accessible(context.scope, request, access) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

}  // namespace

Requester::~Requester() { context_.services.requests.release_all(requests_); }

void Requester::start() {
  acked_ = next_ = sent_ = end_ = PacketNumber{context_.attributes.sq_psn};
}

bool Requester::is_drained() const {
  return requests_.empty() || requests_.front()->first >= sent_;
}

// ---- Sending

void Requester::admit() {
  WorkRequest* request = context_.take(&Owner::take_send);
  if (request == nullptr) return;
  if (request->status == IBV_WC_SUCCESS) request->status = check_locally(*request, context_);
  if (request->status != IBV_WC_SUCCESS) context_.owner.needs_attention();
  if (request->is_atomic()) request->length = sizeof(std::uint64_t);
  request->first = request->end = end_;
  requests_.push_back(*request);
  if (request->local != LocalAction::none) {
    local_ = request;
    return;
  }
  request->end = end_ = end_ + context_.packets_for(request->length);
  cursor_ = request;
  if (unacked_ == nullptr) unacked_ = request;
}

WorkRequest* Requester::next_on_wire(const WorkRequest& request) const {
  WorkRequest* next = requests_.after(request);
  while (next != nullptr && next->local != LocalAction::none) next = requests_.after(*next);
  return next;
}

bool Requester::may_begin(const WorkRequest& request) const {
  if (context_.state() != IBV_QPS_RTS || (request.fenced && reads_in_flight_ > 0)) return false;
  return !request.awaits_response() ||
         (reads_in_flight_ < std::max<std::uint8_t>(context_.attributes.max_rd_atomic, 1) &&
          request.end - acked_ <= widest_window);
}

bool Requester::can_send() {
  const ibv_qp_state state = context_.state();
  if (halted_ || waiting_for_receiver_ || (state != IBV_QPS_RTS && state != IBV_QPS_SQD)) {
    return false;
  }
  if (cursor_ == nullptr && local_ == nullptr && state == IBV_QPS_RTS) admit();
  if (cursor_ == nullptr) {
    return local_ != nullptr && local_->status == IBV_WC_SUCCESS && may_begin(*local_);
  }
  if (cursor_->status != IBV_WC_SUCCESS) return false;
  if (next_ < sent_) return !receiver_in_doubt_ || next_ == acked_;
  if (receiver_in_doubt_) return false;
  return next_ - acked_ < window_ && (next_ != cursor_->first || may_begin(*cursor_));
}

void Requester::produce(congestion::Allowance& allowance) {
  while (allowance.permits_data() && can_send()) {
    if (cursor_ == nullptr) {
      act_locally(*local_);
    } else if (!send_next(*cursor_, allowance)) {
      return;
    }
  }
}

/// Once only, however often the requests around it are resent.
void Requester::act_locally(WorkRequest& request) {
  const auto& [memory, user] = context_.scope;
  if (request.local == LocalAction::bind ? memory->bind(user, request.binding)
                                         : memory->invalidate(user, request.immediate)) {
    local_ = nullptr;
  } else {
    request.status = IBV_WC_MW_BIND_ERR;
  }
  // It completes behind any copy that the window's old key has already allowed.
  submit({.listener = this, .request = &request}, {});
}

wire::Headers Requester::headers_for(const WorkRequest& request, wire::Position position) const {
  constexpr std::uint32_t use_own_qkey = 1U << 31;
  const std::uint64_t offset = (next_ - request.first) * context_.mtu();
  wire::Headers headers{
      .bth = context_.bth(wire::Psn{next_}, request.operation, position, request.rider),
      .qkey = (request.qkey & use_own_qkey) != 0 ? context_.attributes.qkey : request.qkey,
      .source = context_.scope.user.queue_pair,
      .srq = request.srq,
      .address = request.remote_address + offset,
      .rkey = request.rkey,
      .length = static_cast<std::uint32_t>(request.length - offset),
      .swap_or_add = request.atomic.swap_or_add,
      .compare = request.atomic.compare,
      .immediate = request.immediate};
  headers.bth.solicited = position.last && request.solicited;
  if (context_.type == IBV_QPT_UD) headers.bth.destination = request.remote_qp;
  return headers;
}

bool Requester::send_next(WorkRequest& request, congestion::Allowance& allowance) {
  wire::Packet packet = outlet_.allocate();
  if (!packet) return false;

  // A READ is one packet however many PSNs it takes. Resent, it asks only for what is missing.
  const bool is_single = request.awaits_response();
  const std::uint64_t offset = (next_ - request.first) * context_.mtu();
  const std::uint64_t left = is_single && !request.is_inline ? 0 : request.length - offset;
  const auto size = static_cast<std::uint32_t>(std::min<std::uint64_t>(left, context_.mtu()));
  const PacketNumber after = is_single ? request.end : next_ + 1;
  const wire::Position position{is_single || next_ == request.first, after == request.end};
  const Bytes charge = congestion::charge_for(size);

  std::uint8_t* payload = packet.append(size).data();
  CopyList list;
  if (request.is_inline) {
    std::memcpy(payload, request.inline_data.data() + offset, size);
  } else if (!list.plan(context_.scope, request, offset, {0, payload, size, Copy::Kind::fetch})) {
    request.status = IBV_WC_LOC_PROT_ERR;
    list = {};
  }
  allowance.spend(charge);

  wire::Headers headers = headers_for(request, position);
  // Also whenever we may be about to stop, so that nothing stays unacknowledged for want of asking.
  headers.bth.ack_request =
      context_.is_reliable() &&
      (position.last || after.value() % ack_interval == 0 || !allowance.permits_data() ||
       receiver_in_doubt_ || after == sent_ || (after > sent_ && after - acked_ >= window_));
  wire::wrap_payload(packet, headers);
  submit({this, std::move(packet), &request, headers.bth.psn, charge}, list.copies());
  if (request.status != IBV_WC_SUCCESS) return false;

  Counters& counters = context_.services.counters;
  ++(context_.is_reliable() ? counters.rc_sent : counters.unreliable_sent);
  if (next_ < sent_) {
    ++counters.rc_resent;
  } else if (is_single) {
    ++reads_in_flight_;
  }
  if (next_ == acked_) timer_started_ = never;
  next_ = after;
  sent_ = std::max(sent_, after);
  if (position.last) cursor_ = next_on_wire(request);
  if (!context_.is_reliable()) advance_to(after);
  return true;
}

void Requester::submit(CopyJob job, std::span<const Copy> copies) {
  ++jobs_;
  ++job.request->jobs;
  context_.services.copies.submit(std::move(job), context_.scope.memory, copies);
}

void Requester::on_copied(CopyJob& job, CopyOutcome outcome) {
  WorkRequest& request = *job.request;
  --jobs_;
  --request.jobs;
  context_.owner.needs_attention();
  if (request.local != LocalAction::none) return;

  const bool went_well =
      outcome == CopyOutcome::done && !(job.charge && context_.sending_has_failed());
  if (request.status == IBV_WC_SUCCESS && !went_well) {
    if (outcome == CopyOutcome::faulted) {
      request.status = IBV_WC_LOC_PROT_ERR;
    } else if (!job.charge || !context_.is_reliable()) {
      request.status = IBV_WC_WR_FLUSH_ERR;  // only a reliable request's packet can be had again
    }
  }
  if (!job.charge) {
    halted_ |= !went_well;
  } else if (!went_well || request.status != IBV_WC_SUCCESS) {
    outlet_.abandon(*job.charge);
  } else if (context_.type == IBV_QPT_UD) {
    outlet_.transmit_to(request.destination, std::move(job.packet));
  } else {
    outlet_.transmit(std::move(job.packet), *job.charge);
  }
}

// ---- Responses

void Requester::on_response(const wire::Segment& response, const wire::Packet& frame, Instant now) {
  const PacketNumber number = response.bth.psn.at_or_after(acked_);
  if (halted_ || number >= sent_) return;  // stale, or for something never sent
  if (response.info().operation == Operation::acknowledge) {
    on_acknowledge(response.syndrome, number, now);
  } else if (acknowledge_before(number)) {
    on_data(response, frame);
  }
}

/// Only its own response acknowledges a READ or an atomic. One that is passed over was lost.
bool Requester::acknowledge_before(PacketNumber limit) {
  while (acked_ < limit) {
    if (unacked_->awaits_response()) {
      on_gap(context_.services.counters.implied_nak_seq_err);
      return false;
    }
    advance_to(std::min(limit, unacked_->end));
  }
  return true;
}

void Requester::advance_to(PacketNumber acked) {
  acked_ = acked;
  if (acked_ == unacked_->end) unacked_ = next_on_wire(*unacked_);
  if (next_ < acked_) {
    next_ = acked_;
    cursor_ = unacked_;
  }
  retries_ = rnr_retries_ = 0;
  went_back_ = waiting_for_receiver_ = receiver_in_doubt_ = false;
  timer_started_ = never;
}

void Requester::on_acknowledge(wire::Syndrome syndrome, PacketNumber number, Instant now) {
  using Kind = wire::Syndrome::Kind;
  Counters& counters = context_.services.counters;
  if (syndrome.kind() == Kind::reserved) return;
  if (syndrome.kind() == Kind::ack) {
    acknowledge_before(number + 1);
    return;
  }
  if (!acknowledge_before(number)) return;

  if (syndrome.kind() == Kind::nak) {
    if (syndrome.detail() == static_cast<std::uint8_t>(wire::NakCode::sequence)) {
      on_gap(counters.packet_seq_err);
    } else {
      halt(status_of_nak(syndrome.detail()));
    }
  } else if (!waiting_for_receiver_) {
    ++counters.rnr_nak_retry_err;
    const std::uint8_t allowed = context_.attributes.rnr_retry;
    if (allowed != retry_for_ever && rnr_retries_++ >= allowed) {
      halt(IBV_WC_RNR_RETRY_EXC_ERR);
      return;
    }
    go_back();
    retries_ = 0;
    waiting_for_receiver_ = receiver_in_doubt_ = true;
    deadline_ = now + rnr_delay(syndrome.detail());
  }
}

void Requester::on_data(const wire::Segment& response, const wire::Packet& frame) {
  WorkRequest& request = *unacked_;
  const wire::OpcodeInfo& info = response.info();
  const std::uint64_t offset = (acked_ - request.first) * context_.mtu();
  wire::ByteView data = response.payload;
  // First is not checked for: Soft-RoCE resumes a READ with Middle. Last can come early, too, for
  // a duplicate request.
  const bool is_read = request.operation == Operation::read;
  const std::uint64_t due = is_read ? request.length - offset : 0;
  const bool fits = info.operation == Operation::read_response
                        ? request.awaits_response() && !request.is_atomic() &&
                              data.size() == std::min<std::uint64_t>(due, context_.mtu())
                        : request.is_atomic();
  if (!fits) {
    halt(IBV_WC_BAD_RESP_ERR);
    return;
  }
  if (request.is_atomic()) {
    request.atomic.original = response.atomic_result;
    data = {reinterpret_cast<const std::uint8_t*>(&request.atomic.original), request.length};
  }
  CopyList list;
  if (!list.plan(context_.scope, request, offset, Copy::store(0, data))) {
    halt(IBV_WC_LOC_PROT_ERR);
    return;
  }
  submit({this, frame, &request, response.bth.psn}, list.copies());
  advance_to(acked_ + 1);
}

void Requester::on_gap(std::uint64_t& counter) {
  // Everything that was behind the lost packet reports the same gap.
  if (went_back_) return;
  ++counter;
  go_back();
}

void Requester::go_back() {
  next_ = acked_;
  cursor_ = unacked_;
  went_back_ = has_unacknowledged();
}

void Requester::halt(ibv_wc_status status) {
  WorkRequest& oldest = unacked_ != nullptr ? *unacked_ : *local_;
  if (oldest.status == IBV_WC_SUCCESS) oldest.status = status;
  halted_ = true;
}

// ---- Time and completion

void Requester::on_timeout() {
  const bool is_waiting = next_ == acked_;
  const auto oldest = is_waiting ? std::nullopt : std::optional{wire::Psn{acked_}};
  if (outlet_.is_at_work_on(oldest, timer_started_)) return;
  ++context_.services.counters.local_ack_timeout_err;
  if (retries_++ >= context_.attributes.retry_cnt) {
    halt(IBV_WC_RETRY_EXC_ERR);
  } else {
    go_back();
  }
}

void Requester::settle(Instant now) {
  if (now >= deadline_ && !halted_ && !context_.has_failed()) {
    if (!std::exchange(waiting_for_receiver_, false) && timer_started_ != never) on_timeout();
    timer_started_ = never;
  }
  retire();
  if (context_.sending_has_failed()) flush();

  if (halted_ || context_.has_failed() || !context_.is_reliable()) {
    deadline_ = never;
  } else if (!waiting_for_receiver_) {
    // It also runs while the first packet waits for a turn, which a silent peer never gives it.
    if (!has_unacknowledged() && !can_send()) {
      timer_started_ = deadline_ = never;
    } else if (timer_started_ == never) {
      timer_started_ = now;
      deadline_ = ack_deadline(context_.attributes.timeout, now);
    }
  }
}

void Requester::retire() {
  while (WorkRequest* request = requests_.front()) {
    if (request->jobs > 0) return;
    if (request->status != IBV_WC_SUCCESS) {
      context_.fail(context_.is_reliable() ? IBV_QPS_ERR : IBV_QPS_SQE);
      return;
    }
    if (request->end > acked_ || request == local_) return;
    if (request->awaits_response()) --reads_in_flight_;
    complete(*request);
  }
}

void Requester::flush() {
  if (jobs_ > 0) return;  // the application's buffers are still in use
  unacked_ = cursor_ = local_ = nullptr;
  next_ = sent_ = end_ = acked_;
  // Only the request that caused the failure keeps its own status.
  WorkRequest* first = requests_.front();
  if (first != nullptr && first->status != IBV_WC_SUCCESS) complete(*first);
  context_.flush(requests_, &Owner::take_send, [this](WorkRequest& request) {
    request.status = IBV_WC_WR_FLUSH_ERR;
    complete(request);
  });
}

void Requester::complete(WorkRequest& request) {
  Counters& counters = context_.services.counters;
  if (request.status != IBV_WC_SUCCESS) {
    ++counters.req_cqe_error;
    if (request.status == IBV_WC_REM_ACCESS_ERR) ++counters.req_remote_access_errors;
    if (request.status == IBV_WC_RETRY_EXC_ERR) ++counters.req_transport_retries_exceeded;
    if (request.status == IBV_WC_RNR_RETRY_EXC_ERR) ++counters.req_rnr_retries_exceeded;
  }
  context_.owner.complete_send(request);
  context_.services.requests.release(request);
}

}  // namespace spindrift::transport
