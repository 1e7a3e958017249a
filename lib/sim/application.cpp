#include "sim/application.hpp"

#include <algorithm>

namespace spindrift::sim {

Application::Application(World& world, Host& host, MemoryBehaviour behaviour)
    : address_(host.address()),
      behaviour_(std::move(behaviour)),
      session_(host.engine(), host.device(),
               std::make_unique<Memory>(behaviour_, world.random().next()), *this,
               new_arena(sizeof(queue::Doorbell))),
      domain_(session_.handle(queue::CreateDomain{}).handle) {}

std::span<std::byte> Application::new_arena(std::size_t size) {
  return std::as_writable_bytes(
      std::span{arenas_.emplace_back((size + sizeof(Line) - 1) / sizeof(Line))});
}

queue::Place Application::place(queue::RingShape shape) {
  session_.add_arena(new_arena(shape.bytes()));
  return {.arena = arenas_.size() - 1};
}

std::uint32_t Application::register_memory(std::span<std::uint8_t> bytes, unsigned access) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  return session_.handle(queue::RegisterRegion{domain_, access, address, address, bytes.size()})
      .handle;
}

Application::QueuePair::Completions Application::QueuePair::create_completions(
    std::uint32_t entries) {
  const queue::Place ring = application_.place(queue::completion_ring_shape(entries));
  const queue::CreateCompletionQueue request{.ring = ring, .entries = entries};
  return {{application_.memory_at(ring), entries}, application_.session_.handle(request).handle};
}

Application::QueuePair::QueuePair(Application& application, std::uint32_t depth)
    : application_(application),
      send_completions_(create_completions(2 * depth)),
      receive_completions_(create_completions(2 * depth)),
      request_([&] {
        const ibv_qp_cap capacity{depth, depth, 4, 4, limits::inline_size};
        return queue::CreateQueuePair{
            .send_ring = application.place(queue::send_ring_shape(capacity)),
            .receive_ring = application.place(queue::receive_ring_shape(capacity)),
            .domain = application.domain_,
            .send_completions = send_completions_.handle,
            .receive_completions = receive_completions_.handle,
            .capacity = capacity};
      }()),
      sends_(application.memory_at(request_.send_ring), request_.capacity, IBV_QPT_RC),
      receives_(application.memory_at(request_.receive_ring), request_.capacity.max_recv_wr,
                request_.capacity.max_recv_sge),
      created_(application.session_.handle(request_)) {}

Application::QueuePair::~QueuePair() {
  engine::Session& session = application_.session_;
  session.handle(queue::DestroyQueuePair{created_.handle});
  session.handle(queue::DestroyCompletionQueue{send_completions_.handle});
  session.handle(queue::DestroyCompletionQueue{receive_completions_.handle});
}

ibv_qp_state Application::QueuePair::state() const {
  return application_.session_.handle(queue::QueryQueuePair{created_.handle}).qp_state;
}

void Application::QueuePair::connect(const wire::IpAddress& peer, std::uint32_t peer_number,
                                     const ConnectionOptions& options) {
  ibv_qp_attr wanted{};
  wanted.port_num = wanted.ah_attr.port_num = wanted.ah_attr.is_global = 1;
  std::ranges::copy(peer.bytes, std::begin(wanted.ah_attr.grh.dgid.raw));
  wanted.ah_attr.grh.traffic_class = options.traffic_class;
  wanted.qp_access_flags = options.access;
  wanted.path_mtu = options.mtu;
  wanted.dest_qp_num = peer_number;
  wanted.rq_psn = wanted.sq_psn = options.psn;
  wanted.max_rd_atomic = wanted.max_dest_rd_atomic = options.reads;
  wanted.min_rnr_timer = options.rnr_timer;
  wanted.timeout = options.timeout;
  wanted.retry_cnt = options.retries;
  wanted.rnr_retry = options.rnr_retries;
  const auto step = [&](ibv_qp_state state, int mask) {
    wanted.qp_state = state;
    application_.session_.handle(
        queue::ModifyQueuePair{created_.handle, mask | IBV_QP_STATE, wanted});
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void Application::QueuePair::move_to(ibv_qp_state state) {
  queue::ModifyQueuePair request{.handle = created_.handle, .mask = IBV_QP_STATE};
  request.attributes.qp_state = state;
  application_.session_.handle(request);
}

int Application::QueuePair::finish(queue::Posted posted) {
  if (posted.needs_doorbell) application_.session_.doorbell().ring(created_.handle);
  return posted.error;
}

int Application::QueuePair::post(ibv_send_wr request) {
  return finish(sends_.post(&request, nullptr));
}

int Application::QueuePair::post(ibv_recv_wr request) {
  return finish(receives_.post(&request, nullptr));
}

std::optional<ibv_wc> Application::QueuePair::poll(Completions& completions) {
  ibv_wc completion{};
  if (completions.poller.poll(1, &completion) == 0) return {};
  return completion;
}

void connect(Application::QueuePair& a, Application::QueuePair& b,
             const ConnectionOptions& options) {
  a.connect(b.address(), b.number(), options);
  b.connect(a.address(), a.number(), options);
}

}  // namespace spindrift::sim
