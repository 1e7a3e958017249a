#include "engine/queue_pair.hpp"

#include <algorithm>

namespace spindrift::engine {

QueuePair::QueuePair(const Parts& parts, const queue::CreateQueuePair& request)
    : Timer(parts.core.timers),
      core_(parts.core),
      send_completions_(parts.send_completions),
      receive_completions_(parts.receive_completions),
      shared_queue_(parts.shared_queue),
      xrc_domain_(parts.xrc_domain),
      uses_{Shared::Use{parts.domain}, Shared::Use{send_completions_},
            Shared::Use{receive_completions_}, Shared::Use{shared_queue_}},
      route_{parts.device, parts.device.add(*this), wire::source_port_from(core_.random.next())},
      requests_(route_, transport_, *this),
      responses_(route_, transport_, *this),
      transport_({.services = {parts.copies, core_.requests, parts.device.transport_counters()},
                  .owner = *this,
                  .type = static_cast<ibv_qp_type>(request.type),
                  .scope = {parts.memory, {transport::DomainId{request.domain}, number()}}},
                 parts.device.config().mtu, requests_, responses_) {
  if (parts.send_ring != nullptr) sends_.emplace(parts.send_ring, request);
  if (parts.receive_ring != nullptr) {
    receives_.emplace(parts.receive_ring, request.capacity.max_recv_wr,
                      request.capacity.max_recv_sge);
  }
}

QueuePair::~QueuePair() {
  // Its last acknowledgements still go: an application may rightly leave as soon as it has
  // received, and its peer's send must not fail for that.
  disconnect();
  for (const wire::IpAddress& group : groups_) route_.device.groups().leave(group, *this);
  route_.device.remove(number());
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  require(transport::is_valid_change(transport_.type(), transport_.attributes(), change, mask,
                                     route_.device.config().mtu),
          EINVAL);
  if ((mask & IBV_QP_AV) != 0) connect(change.ah_attr.grh);
  if ((mask & IBV_QP_STATE) != 0 && change.qp_state == IBV_QPS_RESET) {
    responses_.withdraw();  // they could be taken for answers in the next connection
    disconnect();
    if (sends_) sends_->discard();
    if (receives_) receives_->discard();
    took_last_receive_ = false;
  }
  transport_.modify(change, mask);
  publish_state();
}

void QueuePair::set_membership(const wire::IpAddress& group, bool is_member) {
  Device& device = route_.device;
  require(transport_.type() == IBV_QPT_UD && group.is_multicast() && device.can_reach(group),
          EINVAL);
  const bool was_member = std::ranges::count(groups_, group) > 0;
  require(is_member || was_member, EINVAL);
  if (!is_member) {
    device.groups().leave(group, *this);
    std::erase(groups_, group);
  } else if (!was_member) {
    groups_.reserve(groups_.size() + 1);  // so that the two lists stay in step
    device.groups().join(group, *this);
    groups_.push_back(group);
  }
}

void QueuePair::publish_state() {
  if (sends_) sends_->publish_state(transport_.state());
  if (receives_) receives_->publish_state(transport_.state());
}

void QueuePair::connect(const ibv_global_route& to) {
  disconnect();
  transport_.requester().go_back();
  std::ranges::copy(to.dgid.raw, peer_.bytes.begin());
  Device& device = route_.device;
  const auto traffic_class = static_cast<std::uint8_t>(to.traffic_class & ~wire::ecn_mask);
  route_.plain = wire::FrameTemplate{device.route_to(peer_, traffic_class)};
  if (!transport_.is_reliable()) return;
  if (spray::Channel* channel = device.channel_to(peer_, traffic_class)) requests_.attach(*channel);
}

void QueuePair::disconnect() {
  requests_.withdraw();
  requests_.leave();
  responses_.leave();
  route_.device.void_for(peer_, number());
}

void QueuePair::on_failure() {
  // Responses and the NAK that explains the failure tell of what did happen, so they still go.
  requests_.withdraw();
  publish_state();
}

void QueuePair::raise(ibv_event_type event) {
  for (EventSource* listener = listeners_.front(); listener != nullptr;
       listener = listeners_.after(*listener)) {
    listener->raise(event);
  }
}

bool QueuePair::receive(const Sender& sender, const wire::Segment& segment,
                        const wire::Packet& frame) {
  const bool is_request = !segment.info().is_response();
  if (!transport_.is_receiving() || sender.address != peer_ ||
      wire::service_of(segment.bth.opcode) != transport_.service() ||
      (is_request && transport_.type() == IBV_QPT_XRC_SEND)) {
    return false;
  }
  if (sender.channel != nullptr) {
    if (sender.number != transport_.peer_number()) return false;
    if (is_request) responses_.on_request_through(*sender.channel);
  }
  transport_.on_packet(segment, frame, core_.now);
  return true;
}

bool QueuePair::receive_datagram(const wire::Frame& frame, const wire::Segment& segment,
                                 const wire::Packet& buffer) {
  if (!transport_.is_receiving() || transport_.type() != IBV_QPT_UD) return false;
  transport_.on_datagram(segment, frame.ip_header(), buffer);
  return true;
}

void QueuePair::settle() {
  requests_.update();
  transport_.settle(core_.now);
  requests_.update();  // completions may have lifted a fence, and a timeout gone back
  responses_.update();
  wake_by(transport_.deadline());

  if (shared_queue_ != nullptr && transport_.responder().is_flushed() &&
      !std::exchange(took_last_receive_, true)) {
    receive_completions_->publish();  // the event promises that none will follow
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

SharedQueue* QueuePair::shared_queue(wire::Srqn srq) const {
  return xrc_domain_ ? xrc_domain_->find(srq) : shared_queue_;
}

bool QueuePair::take_send(transport::WorkRequest& request) {
  if (!sends_ || !sends_->take(request)) return false;
  if (transport_.type() == IBV_QPT_UD &&
      request.destination.address.is_v4() != route_.device.address().is_v4()) {
    request.status = IBV_WC_LOC_QP_OP_ERR;
  }
  return true;
}

bool QueuePair::take_receive(transport::WorkRequest& request) {
  if (receives_) return receives_->take(request);
  // A flush leaves a shared queue's receives to the other queue pairs.
  SharedQueue* shared = transport_.state() != IBV_QPS_ERR ? shared_queue(request.srq) : nullptr;
  return shared != nullptr && shared->take(request);
}

std::optional<transport::Scope> QueuePair::receive_scope(wire::Srqn srq) {
  if (receives_) return transport_.scope();
  const SharedQueue* shared = shared_queue(srq);
  return shared != nullptr ? std::optional{shared->scope_for(number())} : std::nullopt;
}

void QueuePair::complete_send(const transport::WorkRequest& request) {
  sends_->release();
  if (request.signalled || request.status != IBV_WC_SUCCESS) {
    report(*send_completions_, send_completion(request), false);
  }
}

void QueuePair::complete_receive(const transport::WorkRequest& request) {
  if (receives_) receives_->release();
  CompletionQueue* completions = receive_completions_;
  if (xrc_domain_) {
    const SharedQueue* shared = xrc_domain_->find(request.srq);
    if (shared == nullptr) return;  // destroyed in the middle of the message
    completions = shared->completions();
  }
  ibv_wc completion = receive_completion(request, transport_.type());
  if (transport_.type() != IBV_QPT_UD) {
    completion.src_qp = static_cast<std::uint32_t>(transport_.peer_number());
  }
  report(*completions, completion, request.solicited);
}

void QueuePair::report(CompletionQueue& completions, ibv_wc completion, bool solicited) {
  completion.qp_num = static_cast<std::uint32_t>(number());
  if (!completions.push(completion, solicited) && transport_.state() != IBV_QPS_ERR) {
    transport_.fail();
    raise(IBV_EVENT_QP_FATAL);
  }
}

}  // namespace spindrift::engine
