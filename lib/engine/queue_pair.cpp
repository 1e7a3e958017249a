#include "engine/queue_pair.hpp"

#include <algorithm>

namespace spindrift::engine {

QueuePair::QueuePair(const Parts& parts, const queue::CreateQueuePair& request)
    : Timer(parts.core.timers),
      core_(parts.core),
      send_completions_(parts.send_completions),
      receive_completions_(parts.receive_completions),
      uses_{Shared::Use{parts.domain}, Shared::Use{send_completions_},
            Shared::Use{receive_completions_}},
      events_(parts.events, request.cookie),
      queues_(request, parts.send_ring, parts.receive_ring),
      route_{parts.device, parts.device.add(*this)},
      requests_(route_, rc_, *this),
      responses_(route_, rc_, *this),
      rc_(parts.services, *this, transport::DomainId{request.domain}, requests_, responses_) {}

QueuePair::~QueuePair() {
  // Its last acknowledgements still go: an application may rightly leave as soon as it has
  // received, and its peer's send must not fail for that.
  disconnect();
  route_.device.remove(number());
}

void QueuePair::modify(const ibv_qp_attr& change, int mask) {
  require(transport::is_valid_change(rc_.attributes(), change, mask, route_.device.config().mtu),
          EINVAL);
  if ((mask & IBV_QP_AV) != 0) connect(change.ah_attr.grh);
  if ((mask & IBV_QP_STATE) != 0 && change.qp_state == IBV_QPS_RESET) {
    responses_.withdraw();  // they could be taken for answers in the next connection
    disconnect();
    queues_.discard();
  }
  rc_.modify(change, mask);
  queues_.publish_state(rc_.state());
}

void QueuePair::connect(const ibv_global_route& to) {
  disconnect();
  rc_.requester().go_back();
  std::ranges::copy(to.dgid.raw, peer_.bytes.begin());
  Device& device = route_.device;
  const auto traffic_class = static_cast<std::uint8_t>(to.traffic_class & ~wire::ecn_mask);
  route_.plain = wire::FrameTemplate{device.route_to(peer_, traffic_class)};
  route_.source_port = wire::first_source_port | static_cast<std::uint16_t>(core_.random.next());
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
  queues_.publish_state(IBV_QPS_ERR);
}

bool QueuePair::receive(const Sender& sender, const wire::Segment& segment,
                        const wire::Packet& frame) {
  if (!rc_.is_receiving() || sender.address != peer_) return false;
  if (sender.channel != nullptr) {
    if (sender.number != rc_.peer_number()) return false;
    if (!segment.info().is_response()) responses_.on_request_through(*sender.channel);
  }
  rc_.on_packet(segment, frame, core_.now);
  return true;
}

void QueuePair::settle() {
  requests_.update();
  rc_.settle(core_.now);
  requests_.update();  // completions may have lifted a fence, and a timeout gone back
  responses_.update();
  wake_by(rc_.deadline());
}

void QueuePair::complete_send(const transport::WorkRequest& request) {
  queues_.release_send();
  if (request.signalled || request.status != IBV_WC_SUCCESS) {
    report(send_completions_, send_completion(request), false);
  }
}

void QueuePair::complete_receive(const transport::WorkRequest& request) {
  queues_.release_receive();
  ibv_wc completion = receive_completion(request);
  completion.src_qp = static_cast<std::uint32_t>(rc_.peer_number());
  report(receive_completions_, completion, request.solicited);
}

void QueuePair::report(CompletionQueue& completions, ibv_wc completion, bool solicited) {
  completion.qp_num = static_cast<std::uint32_t>(number());
  if (!completions.push(completion, solicited) && rc_.state() != IBV_QPS_ERR) {
    rc_.fail();
    raise(IBV_EVENT_QP_FATAL);
  }
}

}  // namespace spindrift::engine
