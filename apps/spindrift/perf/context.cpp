#include "perf/context.hpp"

#include <algorithm>

namespace spindrift::app::perf {
namespace {

constexpr ibv_qp_cap idle_capacity{1, 1, 1, 1, 0};

std::size_t rings_size(const ibv_qp_cap& capacity, ibv_qp_type type) {
  return in_whole_lines(abi::send_ring_shape(capacity, type).bytes()) +
         in_whole_lines(abi::receive_ring_shape(capacity).bytes());
}

}  // namespace

Context::Context(const Plan& plan, engine::Device& device, const Shape& shape)
    : plan_(plan),
      type_(plan.settings.is_srd() ? abi::srd_type : IBV_QPT_RC),
      capacity_{plan.settings.depth(), plan.settings.depth(), 1, 1, shape.inline_size},
      completion_entries_(2 * plan.settings.qps * plan.settings.depth()),
      buffers_(shape.buffer_size),
      arena_(os::Mapping::anonymous(arena_size(shape))),
      session_(device, plan.reach_memory(), *this, arena_.bytes()) {
  const std::size_t cores = plan.backend.ports.size();
  carve(cores * sizeof(abi::Doorbell));
  completion_rings_ = carve(cores * abi::completion_ring_shape(completion_entries_).bytes());
  abi::CreateQueuePair request{.pd = session_.handle(abi::AllocPd{}).handle, .type = type_};
  request.send_completions = request.receive_completions =
      session_
          .handle(
              abi::CreateCompletionQueue{.ring = completion_rings_, .entries = completion_entries_})
          .handle;
  key_ = session_
             .handle(abi::RegisterRegion{
                 request.pd, engine::ConnectionOptions{}.access | IBV_ACCESS_LOCAL_WRITE,
                 buffers_.address(), buffers_.address(), buffers_.bytes().size()})
             .handle;

  const std::uint64_t all = std::uint64_t{shape.busy} + shape.idle;
  idle_.reserve(shape.idle);
  for (std::uint64_t index = 0; index < all; ++index) {
    // Cores take new queue pairs in turn, so each whole turn is of one kind.
    const bool is_due = busy_.size() * all <= index * shape.busy || busy_.size() % cores != 0;
    create_qp(request, busy_.size() < shape.busy && is_due);
  }
}

std::size_t Context::arena_size(const Shape& shape) const {
  const std::size_t for_a_core =
      sizeof(abi::Doorbell) + abi::completion_ring_shape(completion_entries_).bytes();
  return plan_.backend.ports.size() * for_a_core + shape.busy * rings_size(capacity_, type_) +
         shape.idle * rings_size(idle_capacity, type_);
}

abi::Place Context::carve(std::size_t size) {
  return {.offset = std::exchange(carved_, carved_ + in_whole_lines(size))};
}

void Context::create_qp(abi::CreateQueuePair request, bool is_busy) {
  request.capacity = is_busy ? capacity_ : idle_capacity;
  request.send_ring = carve(abi::send_ring_shape(request.capacity, type_).bytes());
  request.receive_ring = carve(abi::receive_ring_shape(request.capacity).bytes());
  const abi::CreateQueuePair::Reply created = session_.handle(request);
  if (!is_busy) return idle_.push_back(created);
  busy_.emplace_back(created, memory_at(request.send_ring), memory_at(request.receive_ring),
                     request);
}

void Context::for_each_qp(auto&& visit) const {
  for (const QueuePair& qp : busy_) visit(qp.created);
  std::ranges::for_each(idle_, visit);
}

Target Context::describe() const {
  Target own{session_.device().addresses().front().ip, {}, buffers_.address(), key_};
  for_each_qp([&](const auto& created) { own.qps.push_back(created.number); });
  return own;
}

void Context::connect(std::span<const engine::RemoteQueuePair> peers) {
  if (peers.size() != busy_.size() + idle_.size())
    throw std::runtime_error("the peer has another number of queue pairs");
  auto peer = peers.begin();
  for_each_qp([&](const auto& created) {
    engine::connect(session_, created.handle, type_, *peer++, {.mtu = plan_.settings.lab.mtu});
  });
}

client::CompletionPoller Context::completions(CoreIndex index) const {
  const abi::RingShape shape = abi::completion_ring_shape(completion_entries_);
  return {shape.for_core(memory_at(completion_rings_), index), completion_entries_, 1};
}

void Context::post(QueuePair& qp, const abi::SendEntry::Datagram& destination, ibv_send_wr* list) {
  const client::Posted posted =
      type_ == abi::srd_type ? qp.sends.post_to(destination, list) : qp.sends.post(list, nullptr);
  if (posted.error != 0) fail(posted.error, "cannot post a request");
  reinterpret_cast<abi::Doorbell*>(memory_at({}))[qp.created.core].ring(qp.created.handle);
}

void Context::post(QueuePair& qp, ibv_recv_wr* list) {
  if (const int error = qp.receives.post(list, nullptr).error) fail(error, "cannot post a receive");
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

std::vector<engine::RemoteQueuePair> qps_of(const Target& target) {
  std::vector<engine::RemoteQueuePair> all;
  all.reserve(target.qps.size());
  for (const std::uint32_t number : target.qps) all.push_back({target.address, number});
  return all;
}

}  // namespace spindrift::app::perf
