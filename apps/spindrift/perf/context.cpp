#include "perf/context.hpp"

#include <algorithm>

namespace spindrift::app::perf {
namespace {

constexpr ibv_qp_cap idle_capacity{1, 1, 1, 1, 0};

std::size_t rings_size(const ibv_qp_cap& capacity, ibv_qp_type type) {
  return in_whole_lines(queue::send_ring_shape(capacity, type).bytes()) +
         in_whole_lines(queue::receive_ring_shape(capacity).bytes());
}

}  // namespace

Context::Context(const Plan& plan, engine::Device& device, const Shape& shape)
    : plan_(plan),
      type_(plan.settings.is_srd() ? queue::srd_type : IBV_QPT_RC),
      capacity_{plan.settings.depth(), plan.settings.depth(), 1, 1, shape.inline_size},
      completion_entries_(2 * plan.settings.queue_pairs * plan.settings.depth()),
      buffers_(shape.buffer_size),
      arena_(os::Mapping::anonymous(arena_size(shape))),
      session_(device, plan.reach_memory(), *this, arena_.bytes()) {
  const std::size_t cores = plan.link.ports.size();
  carve(cores * sizeof(queue::Doorbell));
  completion_rings_ = carve(cores * queue::completion_ring_shape(completion_entries_).bytes());
  queue::CreateQueuePair request{.domain = session_.handle(queue::CreateDomain{}).handle,
                                 .type = type_};
  request.send_completions = request.receive_completions =
      session_
          .handle(queue::CreateCompletionQueue{.ring = completion_rings_,
                                               .entries = completion_entries_})
          .handle;
  key_ = session_
             .handle(queue::RegisterRegion{
                 request.domain, engine::ConnectionOptions{}.access | IBV_ACCESS_LOCAL_WRITE,
                 buffers_.address(), buffers_.address(), buffers_.bytes().size()})
             .handle;

  const std::uint64_t all = std::uint64_t{shape.busy} + shape.idle;
  idle_.reserve(shape.idle);
  for (std::uint64_t index = 0; index < all; ++index) {
    // Cores take new queue pairs in turn, so each whole turn is of one kind.
    const bool is_due = busy_.size() * all <= index * shape.busy || busy_.size() % cores != 0;
    create_queue_pair(request, busy_.size() < shape.busy && is_due);
  }
}

std::size_t Context::arena_size(const Shape& shape) const {
  const std::size_t for_a_core =
      sizeof(queue::Doorbell) + queue::completion_ring_shape(completion_entries_).bytes();
  return plan_.link.ports.size() * for_a_core + shape.busy * rings_size(capacity_, type_) +
         shape.idle * rings_size(idle_capacity, type_);
}

queue::Place Context::carve(std::size_t size) {
  return {.offset = std::exchange(carved_, carved_ + in_whole_lines(size))};
}

void Context::create_queue_pair(queue::CreateQueuePair request, bool is_busy) {
  request.capacity = is_busy ? capacity_ : idle_capacity;
  request.send_ring = carve(queue::send_ring_shape(request.capacity, type_).bytes());
  request.receive_ring = carve(queue::receive_ring_shape(request.capacity).bytes());
  const queue::CreateQueuePair::Reply created = session_.handle(request);
  if (!is_busy) return idle_.push_back(created);
  busy_.emplace_back(created, memory_at(request.send_ring), memory_at(request.receive_ring),
                     request);
}

void Context::for_each_queue_pair(auto&& visit) const {
  for (const QueuePair& queue_pair : busy_) visit(queue_pair.created);
  std::ranges::for_each(idle_, visit);
}

Target Context::describe() const {
  Target own{session_.device().addresses().front().ip, {}, buffers_.address(), key_};
  for_each_queue_pair([&](const auto& created) { own.queue_pairs.push_back(created.number); });
  return own;
}

void Context::connect(std::span<const engine::RemoteQueuePair> peers) {
  if (peers.size() != busy_.size() + idle_.size())
    throw std::runtime_error("the peer has another number of queue pairs");
  auto peer = peers.begin();
  for_each_queue_pair([&](const auto& created) {
    engine::connect(session_, created.handle, type_, *peer++, {.mtu = plan_.settings.lab.mtu});
  });
}

queue::CompletionPoller Context::completions(CoreIndex index) const {
  const queue::RingShape shape = queue::completion_ring_shape(completion_entries_);
  return {shape.for_core(memory_at(completion_rings_), index), completion_entries_, 1};
}

void Context::post(QueuePair& queue_pair, const queue::SendEntry::Datagram& destination,
                   ibv_send_wr* list) {
  const queue::Posted posted = type_ == queue::srd_type
                                   ? queue_pair.sends.post_to(destination, list)
                                   : queue_pair.sends.post(list, nullptr);
  if (posted.error != 0) fail(posted.error, "cannot post a request");
  reinterpret_cast<queue::Doorbell*>(memory_at({}))[queue_pair.created.core].ring(
      queue_pair.created.handle);
}

void Context::post(QueuePair& queue_pair, ibv_recv_wr* list) {
  if (const int error = queue_pair.receives.post(list, nullptr).error)
    fail(error, "cannot post a receive");
}

void require_success(const ibv_wc& completion) {
  if (completion.status == IBV_WC_SUCCESS) return;
  if (completion.status == IBV_WC_RETRY_EXC_ERR || completion.status == IBV_WC_RESP_TIMEOUT_ERR) {
    throw std::runtime_error(
        "the peer's port does not answer; if the link cannot carry frames this large, lower --mtu");
  }
  throw std::runtime_error(
      fmt::format("a request failed with ibv_wc_status {}", static_cast<int>(completion.status)));
}

std::vector<engine::RemoteQueuePair> queue_pairs_of(const Target& target) {
  std::vector<engine::RemoteQueuePair> all;
  all.reserve(target.queue_pairs.size());
  for (const std::uint32_t number : target.queue_pairs) all.push_back({target.address, number});
  return all;
}

}  // namespace spindrift::app::perf
