#include "perf/adapter.hpp"

#include <algorithm>

#include "engine/connecting.hpp"
#include "lab.hpp"
#include "os/entropy.hpp"

namespace spindrift::app::perf {
namespace {

constexpr ibv_qp_cap idle_capacity{1, 1, 1, 1, 0};
constexpr std::uint32_t most_inline = 256;

std::size_t in_whole_lines(std::size_t size) {
  return (size + queue::cache_line - 1) / queue::cache_line * queue::cache_line;
}

std::size_t rings_size(const ibv_qp_cap& capacity) {
  return in_whole_lines(queue::send_ring_shape(capacity).bytes()) +
         in_whole_lines(queue::receive_ring_shape(capacity).bytes());
}

ibv_qp_cap capacity_for(const Settings& settings) {
  const bool is_inline = settings.size() <= most_inline && settings.mode != Mode::read &&
                         settings.mode != Mode::atomic;
  return {settings.depth(), settings.depth(), 1, 1, is_inline ? settings.size() : 0};
}

engine::DeviceConfig device_for(const Plan& plan) {
  engine::DeviceConfig config = lab_device(plan.settings.lab, 0);
  engine::Attachment& link = config.attachment;
  link.mac = plan.link.mac;
  link.addresses.front().address = {plan.link.address};
  link.frame_limit =
      static_cast<std::uint16_t>(transport::mtu_bytes(link.mtu) + engine::largest_ip_overhead);
  link.rate = plan.link.rate.value_or(link.rate);
  if (!plan.settings.copies_by_system_call) config.send_burst = engine::burst_for_direct_copies;
  return config;
}

}  // namespace

Adapter::Adapter(const Plan& plan, std::span<engine::Clock* const> clocks, const Buffers& buffers)
    : plan_(plan),
      capacity_(capacity_for(plan.settings)),
      completion_entries_(2 * plan.settings.queue_pairs * plan.settings.depth()),
      arena_(os::Mapping::anonymous(arena_size())),
      engine_(clocks, os::random_bits()),
      device_(engine_.add_device(device_for(plan), *this, plan.link.ports)),
      session_(device_, plan.reach_memory(), *this, arena_.bytes()) {
  carve(clocks.size() * sizeof(queue::Doorbell));
  completion_rings_ =
      carve(clocks.size() * queue::completion_ring_shape(completion_entries_).bytes());
  queue::CreateQueuePair request{.domain = session_.handle(queue::CreateDomain{}).handle};
  request.send_completions = request.receive_completions =
      session_
          .handle(queue::CreateCompletionQueue{.ring = completion_rings_,
                                               .entries = completion_entries_})
          .handle;
  key_ = session_
             .handle(queue::RegisterRegion{
                 request.domain, engine::ConnectionOptions{}.access | IBV_ACCESS_LOCAL_WRITE,
                 buffers.address(), buffers.address(), buffers.bytes().size()})
             .handle;

  const std::uint64_t busy = plan.settings.queue_pairs;
  const std::uint64_t all = busy + plan.settings.idle_queue_pairs;
  idle_.reserve(plan.settings.idle_queue_pairs);
  for (std::uint64_t index = 0; index < all; ++index) {
    // Cores take new queue pairs in turn, so each whole turn is of one kind.
    const bool is_due = busy_.size() * all <= index * busy || busy_.size() % clocks.size() != 0;
    create_queue_pair(request, busy_.size() < busy && is_due);
  }
}

std::size_t Adapter::arena_size() const {
  const std::size_t for_a_core =
      sizeof(queue::Doorbell) + queue::completion_ring_shape(completion_entries_).bytes();
  return plan_.link.ports.size() * for_a_core + plan_.settings.queue_pairs * rings_size(capacity_) +
         plan_.settings.idle_queue_pairs * rings_size(idle_capacity);
}

queue::Place Adapter::carve(std::size_t size) {
  return {.offset = std::exchange(carved_, carved_ + in_whole_lines(size))};
}

void Adapter::create_queue_pair(queue::CreateQueuePair request, bool is_busy) {
  request.capacity = is_busy ? capacity_ : idle_capacity;
  request.send_ring = carve(queue::send_ring_shape(request.capacity).bytes());
  request.receive_ring = carve(queue::receive_ring_shape(request.capacity).bytes());
  const queue::CreateQueuePair::Reply created = session_.handle(request);
  if (!is_busy) return idle_.push_back(created);
  busy_.emplace_back(created, memory_at(request.send_ring), memory_at(request.receive_ring),
                     capacity_);
}

void Adapter::for_each_queue_pair(auto&& visit) const {
  for (const QueuePair& queue_pair : busy_) visit(queue_pair.created);
  std::ranges::for_each(idle_, visit);
}

void Adapter::describe(Card& own) const {
  for_each_queue_pair([&](const auto& created) { own.queue_pairs.push_back(created.number); });
  own.key = key_;
}

void Adapter::connect(const Card& peer) {
  if (peer.queue_pairs.size() != busy_.size() + idle_.size()) {
    throw std::runtime_error("the peer has another number of queue pairs");
  }
  next_hop_.mac = plan_.link.next_hop.value_or(peer.mac);
  auto number = peer.queue_pairs.begin();
  for_each_queue_pair([&](const auto& created) {
    engine::connect(session_, created.handle, IBV_QPT_RC, {peer.address, *number++},
                    {.mtu = plan_.settings.lab.mtu});
  });
}

queue::CompletionPoller Adapter::completions(CoreIndex index) const {
  return {memory_at(completion_rings_) +
              index * queue::completion_ring_shape(completion_entries_).bytes(),
          completion_entries_, 1};
}

void Adapter::post(QueuePair& queue_pair, ibv_send_wr* list) {
  if (const int error = queue_pair.sends.post(list, nullptr).error)
    fail(error, "cannot post a request");
  reinterpret_cast<queue::Doorbell*>(memory_at({}))[queue_pair.created.core].ring(
      queue_pair.created.handle);
}

void Adapter::post(QueuePair& queue_pair, ibv_recv_wr* list) {
  if (const int error = queue_pair.receives.post(list, nullptr).error)
    fail(error, "cannot post a receive");
}

}  // namespace spindrift::app::perf
