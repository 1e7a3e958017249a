#include "engine/queue_pair.hpp"

#include <algorithm>
#include <cassert>

#include "abi/route_check.hpp"
#include "base/allocation.hpp"
#include "engine/ring_mirror.hpp"
#include "engine/session_slice.hpp"

namespace spindrift::engine {

namespace {

/// A queue pair raises only these events, in the order in which they can follow one another.
constexpr std::array own_events{IBV_EVENT_COMM_EST,   IBV_EVENT_SQ_DRAINED,
                                IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
                                IBV_EVENT_QP_FATAL,   IBV_EVENT_QP_LAST_WQE_REACHED};

/// Does what std::visit does, with one test and no table on the packet path.
decltype(auto) with_halves(auto& halves, auto&& step) {
  if (auto* standard = std::get_if<StandardHalves>(&halves)) [[likely]]
    return step(*standard);
  return step(std::get<SrdHalves>(halves));
}

}  // namespace

QueuePair::QueuePair(const Parts& parts, const abi::CreateQueuePair& request)
    : Timer(parts.device.core().timers),
      slice_(parts.device),
      send_completions_(parts.send_completions),
      receive_completions_(parts.receive_completions),
      srq_(parts.srq),
      pd_(parts.pd),
      xrcd_(parts.xrcd),
      has_shadows_(parts.has_shadows),
      context_{.services = {parts.copies, core().requests, slice_.transport_counters()},
               .queues = *this,
               .scope = {parts.memory, {transport::PdId{request.pd}, slice_.add(*this)}},
               .type = request.qp_type()},
      halves_(make_halves(request)) {
  assert(core().is_current());
  if (parts.send_ring != nullptr) sends_.emplace(parts.send_ring, request);
  if (parts.receive_ring != nullptr) {
    receives_.emplace(parts.receive_ring, request.capacity.max_recv_wr,
                      request.capacity.max_recv_sge);
  }
  for_each_used(&UseCounted::acquire);
}

QueuePair::Halves QueuePair::make_halves(const abi::CreateQueuePair& request) {
  // Every type draws a UDP port, so that a seed's later draws do not depend on the type.
  const std::uint16_t datagram_port = wire::source_port_from(core().random.next());
  if (request.type != abi::srd_type)
    return Halves{std::in_place_type<StandardHalves>, slice_, context_, datagram_port};
  try {
    return Halves{std::in_place_type<SrdHalves>, slice_.srd_endpoint(), context_,
                  wire::MessageId{core().random.secret()}, request.wants_grh != 0};
  } catch (...) {
    slice_.remove(number());
    throw;
  }
}

QueuePair::~QueuePair() {
  assert(core().is_current());
  end_connection();
  if (xrcd_) xrcd_->receivers.erase(number());
  slice_.remove(number());
  for_each_used(&UseCounted::release);
}

void QueuePair::for_each_used(void (UseCounted::*action)()) const {
  for (UseCounted* used : std::initializer_list<UseCounted*>{pd_, send_completions_,
                                                             receive_completions_, srq_, &slice_}) {
    if (used != nullptr) (used->*action)();
  }
}

bool QueuePair::is_sprayed() const {
  return with_halves(halves_, [](const auto& halves) { return halves.is_sprayed(); });
}

ibv_qp_attr QueuePair::attributes() const {
  ibv_qp_attr attributes =
      with_halves(halves_, [](const auto& halves) { return halves.attributes(); });
  if (is_addressed()) attributes.path_mtu = device().mtu();
  return attributes;
}

QueuePairStatus QueuePair::status() const {
  const ibv_qp_state state = context_.state();
  std::optional<QueuePairStatus::Peer> peer;
  if (const StandardHalves* halves = standard();
      halves != nullptr && halves->ends() != wire::AddressPair{})
    peer = {halves->ends().peer, wire::Qpn{context_.attributes.dest_qp_num},
            halves->ends().local.ip};
  return {number(),
          type(),
          state,
          is_sprayed(),
          peer,
          context_.traffic,
          completed_bytes_,
          state >= IBV_QPS_SQE ? failure_ : transport::Failure{}};
}

abi::Payload QueuePair::payload() const {
  const StandardHalves* halves = standard();
  const wire::AddressPair ends = halves != nullptr ? halves->ends() : wire::AddressPair{};
  const bool is_far =
      ends != wire::AddressPair{} && std::ranges::none_of(core().devices, [&](DeviceSlice* other) {
        return device().has_short_cut_to(other->device(), ends);
      });
  abi::Payload payload{.requested = completed_bytes_};
  (is_far ? payload.served_far : payload.served_near) = context_.traffic.served_bytes;
  return payload;
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  assert(core().is_current());
  transport::check_change(type(), context_.state(), change, mask, device().mtu());
  if ((mask & IBV_QP_AV) != 0) {
    abi::check_route(change.ah_attr, [this](int index) {
      const net::Gid* gid = device().gids().at(index);
      return gid != nullptr ? gid->address.ip.bytes : abi::Gid{};
    });
  }
  if ((mask & IBV_QP_STATE) != 0 && change.qp_state == IBV_QPS_RESET) {
    end_connection();
    if (sends_) sends_->discard();
    if (receives_) receives_->discard();
    has_responded_last_ = false;
  }
  with_halves(halves_, [&](auto& halves) { halves.modify(change, mask); });
  publish_state();
}

void QueuePair::publish_state() {
  if (sends_) sends_->publish_state(context_.state());
  if (receives_) receives_->publish_state(context_.state());
  if (has_shadows_ && sends_) WorkMirror::of(*sends_).note_change();
  if (has_shadows_ && receives_) WorkMirror::of(*receives_).note_change();
}

void QueuePair::end_connection() {
  StandardHalves* halves = standard();
  if (halves == nullptr) return;
  // An application may rightly leave as soon as it has received, and its peer's send must not fail
  // for that.
  if (!has_responded_last_) halves->enter_time_wait();
  if (srq_ != nullptr || xrcd_) halves->flush_receives_in_hand();
}

void QueuePair::on_failure(transport::Failure why, const transport::FailedRequest& request) {
  failure_ = why;
  if (why.cause == transport::Failure::Cause::invalid_request && standard() != nullptr)
    diagnose(standard()->ends(), false);
  if (const EventSource* holder = listeners_.front()) holder->sink().on_failure(status(), request);
  with_halves(halves_, [](auto& halves) { halves.on_failure(); });
  publish_state();
}

void QueuePair::raise(ibv_event_type event) {
  const auto index = std::ranges::find(own_events, event) - own_events.begin();
  owed_events_ |= static_cast<std::uint8_t>(1U << index);
  raise_owed_events();
}

void QueuePair::raise_owed_events() {
  for (; owed_events_ != 0; owed_events_ &= owed_events_ - 1) {
    const ibv_event_type event = own_events.at(std::countr_zero(owed_events_));
    // This event promises that no completion will follow it.
    if (event == IBV_EVENT_QP_LAST_WQE_REACHED && !receive_completions_->on(core()).publish())
      return put_off();
    if (raise_all(listeners_, event)) continue;
    ++slice_.transport_counters().allocation_failures;
    return put_off();
  }
}

bool QueuePair::receive(const Sender& sender, wire::Stretch& stretch) {
  assert(core().is_current());
  StandardHalves* halves = standard();
  return halves != nullptr && halves->receive(sender, stretch);
}

bool QueuePair::receive_congestion_notice(const wire::AddressPair& ends) {
  assert(core().is_current());
  StandardHalves* halves = standard();
  return halves != nullptr && halves->receive_congestion_notice(ends);
}

bool QueuePair::receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                                 const wire::Packet& buffer) {
  assert(core().is_current());
  StandardHalves* halves = standard();
  return halves != nullptr && halves->receive_datagram(frame, segment, buffer);
}

void QueuePair::progress() {
  assert(core().is_current());
  if (owed_events_ != 0) raise_owed_events();
  wake_by(with_halves(halves_, [](auto& halves) { return halves.progress(); }));
  if (!has_failed()) return;
  const bool is_flushed = with_halves(halves_, [](auto& halves) { return halves.is_flushed(); });
  if (!is_flushed || std::exchange(has_responded_last_, true)) return;
  if (StandardHalves* halves = standard()) halves->enter_time_wait();
  if (srq_ != nullptr) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

Srq* QueuePair::find_srq(wire::Srqn srqn) const { return xrcd_ ? xrcd_->find(srqn) : srq_; }

std::optional<wire::AddressPair> QueuePair::ends_of(const transport::WorkRequest& request) const {
  if (!is_addressed()) return std::get<StandardHalves>(halves_).ends();
  return device().ends_for(request.destination.gid_index, request.destination.address);
}

bool QueuePair::take_send(transport::WorkRequest& request) {
  if (!sends_ ||
      !with_halves(halves_, [&](auto& halves) { return halves.take_send(*sends_, request); }))
    return false;
  if (follows_bind_ || request.local == transport::LocalAction::bind) [[unlikely]]
    follows_bind_ = request.local == transport::LocalAction::bind && !has_shadows_ &&
                    device().slices().size() > 1;
  if (is_addressed() && request.status == IBV_WC_SUCCESS) {
    if (!ends_of(request)) {
      request.status = IBV_WC_LOC_QP_OP_ERR;
    } else if (request.operation == wire::Operation::send &&
               request.length > transport::mtu_bytes(device().mtu())) {
      request.status = IBV_WC_LOC_LEN_ERR;
    }
  }
  return true;
}

bool QueuePair::await_bind() {
  constexpr Duration retry_interval = 20us;
  if (send_completions_->on(core()).session()->has_outlasted_binds()) return true;
  wake_by(core().now + retry_interval);
  return false;
}

bool QueuePair::take_receive(transport::WorkRequest& request) {
  if (receives_) return receives_->take(request);
  // A flush leaves a shared queue's receives to the other queue pairs.
  Srq* srq = context_.state() != IBV_QPS_ERR ? find_srq(request.srq) : nullptr;
  return srq != nullptr && srq->take(request);
}

transport::Scope QueuePair::receive_scope(wire::Srqn srqn) const {
  if (receives_) return context_.scope;
  const Srq* srq = find_srq(srqn);
  return srq != nullptr ? srq->scope_for(number()) : transport::Scope{};
}

void QueuePair::diagnose(const std::optional<wire::AddressPair>& ends, bool has_timed_out) const {
  if (!ends) return;
  const std::uint16_t limit = standard() != nullptr ? standard()->peer_frame_limit() : 0;
  try_allocating(slice_.transport_counters().allocation_failures, [&] {
    device().resolver().diagnose({*ends, attributes().path_mtu, limit, has_timed_out});
  });
}

void QueuePair::complete_send(const transport::WorkRequest& request) {
  if (request.status == IBV_WC_SUCCESS) {
    completed_bytes_ += request.length;
  } else if (request.status == IBV_WC_RETRY_EXC_ERR || request.status == IBV_WC_REM_INV_REQ_ERR ||
             request.status == IBV_WC_BAD_RESP_ERR) {
    diagnose(ends_of(request), request.status == IBV_WC_RETRY_EXC_ERR);
  }
  // An unsignalled request still completes visibly if it fails (InfiniBand, 10.7.3.1).
  const bool is_silent = !request.signalled && request.status == IBV_WC_SUCCESS;
  const bool fits = with_halves(halves_, [&](auto& halves) {
    const bool is_reported = is_silent || report(*send_completions_, send_completion(request),
                                                 false, halves.origin_of(*sends_, request));
    // The slot goes back only after its completion is written: see abi/salvage.hpp.
    halves.retire(*sends_, request);
    return is_reported;
  });
  if (!fits) on_overrun();
  if (has_shadows_) [[unlikely]]
    note_sent(request);
}

void QueuePair::note_sent(const transport::WorkRequest& request) const {
  WorkMirror& mirror = WorkMirror::of(*sends_);
  mirror.note_change();
  if (type() == abi::srd_type && request.slot + 1 != sends_->ring().oldest())
    mirror.note_stand_in(request.slot);
}

void QueuePair::complete_receive(const transport::WorkRequest& request) {
  CompletionQueue* completions = receive_completions_;
  if (xrcd_) {
    const Srq* srq = xrcd_->find(request.srq);
    if (srq == nullptr) return;  // The queue was destroyed in the middle of the message.
    completions = srq->completions();
  }
  ibv_wc completion = receive_completion(request);
  if (!is_addressed()) completion.src_qp = context_.attributes.dest_qp_num;
  const bool fits = report(*completions, completion, request.solicited,
                           receives_ ? receives_->oldest()
                                     : abi::Origin::of_xrc_queue(static_cast<std::uint32_t>(
                                           xrcd_ ? request.srq : wire::Srqn{})));
  if (receives_) {
    receives_->release();
    if (has_shadows_) [[unlikely]]
      WorkMirror::of(*receives_).note_change();
  }
  if (!fits) on_overrun();
}

bool QueuePair::report(CompletionQueue& completions, ibv_wc completion, bool solicited,
                       abi::Origin origin) {
  completion.qp_num = static_cast<std::uint32_t>(number());
  return completions.on(core()).push(completion, solicited, origin);
}

void QueuePair::on_overrun() {
  if (context_.state() == IBV_QPS_ERR) return;
  context_.fail({transport::Failure::Cause::overrun});
  raise(IBV_EVENT_QP_FATAL);
}

}  // namespace spindrift::engine
