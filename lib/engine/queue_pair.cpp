#include "engine/queue_pair.hpp"

#include <algorithm>

#include "base/allocation.hpp"

namespace spindrift::engine {

namespace {

/// All that a queue pair raises, in the order in which they can follow one another.
constexpr std::array own_events{IBV_EVENT_COMM_EST,   IBV_EVENT_SQ_DRAINED,
                                IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
                                IBV_EVENT_QP_FATAL,   IBV_EVENT_QP_LAST_WQE_REACHED};

}  // namespace

QueuePair::QueuePair(const Parts& parts, const abi::CreateQueuePair& request)
    : Timer(parts.device.core().timers),
      send_completions_(parts.send_completions),
      receive_completions_(parts.receive_completions),
      srq_(parts.srq),
      pd_(parts.pd),
      xrcd_(parts.xrcd),
      route_{parts.device, transport_, parts.device.add(*this),
             wire::source_port_from(parts.device.core().random.next())},
      requests_(route_),
      responses_(route_),
      transport_({.services = {parts.copies, core().requests, parts.device.transport_counters()},
                  .queues = *this,
                  .scope = {parts.memory, {transport::PdId{request.pd}, number()}},
                  .type = request.qp_type()},
                 requests_, responses_) {
  try {
    add_queues(parts, request);
  } catch (...) {
    route_.device.remove(number());
    throw;
  }
  for_each_used(&UseCounted::acquire);
}

void QueuePair::add_queues(const Parts& parts, const abi::CreateQueuePair& request) {
  if (parts.send_ring != nullptr) sends_.emplace(parts.send_ring, request);
  if (parts.receive_ring != nullptr) {
    receives_.emplace(parts.receive_ring, request.capacity.max_recv_wr,
                      request.capacity.max_recv_sge);
  }
  if (request.type == abi::srd_type) {
    srd_ = std::make_unique<srd::QueuePair>(transport_.context(), parts.device.srd_endpoint(),
                                            wire::MessageId{core().random.secret()},
                                            request.wants_grh != 0);
  }
}

QueuePair::~QueuePair() {
  // Its last acknowledgements still go: an application may rightly leave as soon as it has
  // received, and its peer's send must not fail for that.
  if (!has_responded_last_) enter_time_wait();
  give_back_shared_receives();
  disconnect();
  if (xrcd_) xrcd_->receivers.erase(number());
  route_.device.remove(number());
  for_each_used(&UseCounted::release);
}

void QueuePair::for_each_used(void (UseCounted::*action)()) const {
  for (UseCounted* used : std::initializer_list<UseCounted*>{
           pd_, send_completions_, receive_completions_, srq_, &route_.device}) {
    if (used != nullptr) (used->*action)();
  }
}

ibv_qp_attr QueuePair::attributes() const {
  ibv_qp_attr attributes = transport_.attributes();
  if (is_addressed()) attributes.path_mtu = device().mtu();
  return attributes;
}

QueuePairStatus QueuePair::status() const {
  const ibv_qp_state state = transport_.state();
  std::optional<QueuePairStatus::Peer> peer;
  if (route_.ends != wire::AddressPair{}) peer = {route_.ends.peer, transport_.peer_number()};
  return {number(),
          transport_.type(),
          state,
          is_sprayed(),
          peer,
          transport_.traffic(),
          completed_bytes_,
          state >= IBV_QPS_SQE ? failure_ : transport::Failure{}};
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  require(transport::is_valid_change(transport_.type(), transport_.state(), change, mask,
                                     device().mtu()),
          EINVAL);
  if ((mask & IBV_QP_AV) != 0) {
    const ibv_global_route& to = change.ah_attr.grh;
    const auto ends = device().ends_for(to.sgid_index, wire::IpAddress::from_wire(to.dgid.raw));
    if (!ends || ends->peer.is_multicast()) fail(EINVAL, "no such pair of addresses");
    connect(
        *ends, to,
        (mask & IBV_QP_DEST_QPN) != 0 ? wire::Qpn{change.dest_qp_num} : transport_.peer_number());
  }
  // No reply may come now, and neither a reset nor a disconnection may overtake an ACK.
  const bool is_reset = (mask & IBV_QP_STATE) != 0 && change.qp_state == IBV_QPS_RESET;
  if (is_reset && !has_responded_last_) enter_time_wait();
  if ((mask & IBV_QP_STATE) != 0) responses_.release_acks();
  if (is_reset) {
    give_back_shared_receives();
    responses_.withdraw_all();  // they could be taken for answers in the next connection
    disconnect();
    route_.ends = {};
    if (srd_) srd_->reset();
    if (sends_) sends_->reset();
    if (receives_) receives_->discard();
    has_responded_last_ = false;
  }
  transport_.modify(change, mask);
  publish_state();
}

void QueuePair::publish_state() {
  if (sends_) sends_->publish_state(transport_.state());
  if (receives_) receives_->publish_state(transport_.state());
}

void QueuePair::connect(const wire::AddressPair& ends, const ibv_global_route& to, wire::Qpn peer) {
  disconnect();
  transport_.requester().go_back();
  route_.ends = ends;
  if (!transport_.is_reliable() || !device().config().spray) return;
  const spray::ChannelKey key{ends, device().traffic_class_for(to.traffic_class),
                              wire::core_of(peer)};
  if (spray::Channel* channel = route_.device.endpoint().channel_to(key, core().now)) {
    requests_.attach(*channel);
  }
}

void QueuePair::disconnect() {
  requests_.withdraw();
  requests_.leave();
  responses_.leave();
  route_.plain.reset();
  route_.device.endpoint().void_for(route_.ends, number());
}

void QueuePair::enter_time_wait() {
  const auto last = transport_.responder().last_ack();
  if (!last) return;
  // The peer's timeout is not known, but programs give both ends the same.
  constexpr int max_tries = 8;
  const Instant now = core().now;
  const Duration timeout = transport::ack_deadline(transport_.attributes().timeout, now) - now;
  const TimeWait::Entry entry{{transport_.service(), transport_.peer_number(), number(), last->psn},
                              last->msn,
                              route_.ends,
                              device().traffic_class_for(transport_.route().traffic_class),
                              now + 2 * max_tries * std::clamp<Duration>(timeout, 100ms, 5s)};
  route_.device.time_wait().add(entry);
  if (last->is_owed) route_.device.send_last_ack(entry, responses_.carrier());
}

void QueuePair::give_back_shared_receives() {
  if (srq_ != nullptr || xrcd_) transport_.responder().flush_receives_in_hand();
}

void QueuePair::on_failure(transport::Failure why) {
  failure_ = why;
  if (const EventSource* holder = listeners_.front()) holder->sink().on_failure(status());
  // Responses and the NAK that explains the failure tell of what did happen, so they still go.
  requests_.withdraw();
  if (srd_) srd_->requester().on_failure();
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
    ++route_.device.transport_counters().allocation_failures;
    return put_off();
  }
}

bool QueuePair::receive(const Sender& sender, wire::Stretch& stretch) {
  const bool is_request = !stretch.info.is_response();
  if (!transport_.is_receiving() || sender.ends != route_.ends ||
      wire::service_of(stretch.bth.opcode) != transport_.service() ||
      (is_request && transport_.type() == IBV_QPT_XRC_SEND)) {
    return false;
  }
  if (sender.channel != nullptr) {
    if (sender.number != transport_.peer_number()) return false;
    if (is_request) responses_.on_request_through(*sender.channel);
  }
  if (PlainFlow* flow = sender.met_congestion ? route_.need_plain() : nullptr)
    flow->on_marked_packet();
  transport_.on_stretch(stretch, core().now);
  return true;
}

bool QueuePair::receive_congestion_notice(const wire::AddressPair& ends) {
  if (!transport_.is_receiving() || is_addressed() || ends != route_.ends) return false;
  if (PlainFlow* flow = route_.need_plain()) flow->on_congestion_notice();
  needs_attention();
  return true;
}

bool QueuePair::receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                                 const wire::Packet& buffer) {
  if (!transport_.is_receiving() || transport_.type() != IBV_QPT_UD) return false;
  transport_.on_datagram(segment, frame.ip_header(), buffer);
  return true;
}

void QueuePair::progress_halves() {
  if (route_.plain) route_.plain->refill();
  requests_.update();
  transport_.progress(core().now);
  requests_.update();  // completions may have lifted a fence, and a timeout gone back
  responses_.update();
  wake_by(std::min(transport_.deadline(), route_.plain ? route_.plain->deadline() : never));
}

void QueuePair::progress() {
  if (owed_events_ != 0) raise_owed_events();
  srd_ ? srd_->progress() : progress_halves();
  if (!has_failed()) return;
  const bool is_flushed =
      srd_ ? srd_->responder().is_flushed() : transport_.responder().is_flushed();
  if (!is_flushed || std::exchange(has_responded_last_, true)) return;
  enter_time_wait();
  if (srq_ == nullptr) return;
  raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

Srq* QueuePair::find_srq(wire::Srqn srqn) const { return xrcd_ ? xrcd_->find(srqn) : srq_; }

std::optional<wire::AddressPair> QueuePair::ends_of(const transport::WorkRequest& request) const {
  if (!is_addressed()) return route_.ends;
  return device().ends_for(request.destination.gid_index, request.destination.address);
}

bool QueuePair::take_send(transport::WorkRequest& request) {
  if (srd_ && !sends_->make_room(route_.device.transport_counters().allocation_failures)) {
    put_off();
    return false;
  }
  if (!sends_ || !sends_->take(request)) return false;
  if (is_addressed() && request.status == IBV_WC_SUCCESS) {
    if (!ends_of(request) || (srd_ && request.destination.address.is_multicast())) {
      request.status = IBV_WC_LOC_QP_OP_ERR;
    } else if (request.operation == wire::Operation::send &&
               request.length > transport::mtu_bytes(device().mtu())) {
      request.status = IBV_WC_LOC_LEN_ERR;
    }
  }
  return true;
}

bool QueuePair::take_receive(transport::WorkRequest& request) {
  if (receives_) return receives_->take(request);
  // A flush leaves a shared queue's receives to the other queue pairs.
  Srq* shared = transport_.state() != IBV_QPS_ERR ? find_srq(request.srq) : nullptr;
  return shared != nullptr && shared->take(request);
}

transport::Scope QueuePair::receive_scope(wire::Srqn srqn) const {
  if (receives_) return transport_.scope();
  const Srq* shared = find_srq(srqn);
  return shared != nullptr ? shared->scope_for(number()) : transport::Scope{};
}

void QueuePair::diagnose(const transport::WorkRequest& request) const {
  const auto ends = ends_of(request);
  if (!ends) return;
  try_allocating(route_.device.transport_counters().allocation_failures, [&] {
    device().resolver().diagnose({*ends, attributes().path_mtu});
  });
}

void QueuePair::complete_send(const transport::WorkRequest& request) {
  if (request.status == IBV_WC_RETRY_EXC_ERR) diagnose(request);
  if (request.status == IBV_WC_SUCCESS) completed_bytes_ += request.length;
  const bool is_silent = !request.signalled && request.status == IBV_WC_SUCCESS;
  const bool fits = is_silent || report(*send_completions_, send_completion(request), false,
                                        sends_->origin_of(request));
  sends_->retire(request);  // only now: see abi/salvage.hpp
  if (!fits) on_overrun();
}

void QueuePair::complete_receive(const transport::WorkRequest& request) {
  CompletionQueue* completions = receive_completions_;
  if (xrcd_) {
    const Srq* shared = xrcd_->find(request.srq);
    if (shared == nullptr) return;  // destroyed in the middle of the message
    completions = shared->completions();
  }
  ibv_wc completion = receive_completion(request);
  if (!is_addressed()) {
    completion.src_qp = static_cast<std::uint32_t>(transport_.peer_number());
  }
  const bool fits = report(*completions, completion, request.solicited,
                           receives_ ? receives_->oldest()
                                     : abi::Origin::of_xrc_queue(static_cast<std::uint32_t>(
                                           xrcd_ ? request.srq : wire::Srqn{})));
  if (receives_) receives_->release();
  if (!fits) on_overrun();
}

bool QueuePair::report(CompletionQueue& completions, ibv_wc completion, bool solicited,
                       abi::Origin origin) {
  completion.qp_num = static_cast<std::uint32_t>(number());
  return completions.on(core()).push(completion, solicited, origin);
}

void QueuePair::on_overrun() {
  if (transport_.state() == IBV_QPS_ERR) return;
  transport_.fail({transport::Failure::Cause::overrun});
  raise(IBV_EVENT_QP_FATAL);
}

}  // namespace spindrift::engine
