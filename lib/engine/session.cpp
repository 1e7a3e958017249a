#include "engine/session.hpp"

#include "engine/engine.hpp"
#include "queue/client_queues.hpp"

namespace spindrift::engine {

Session::Session(Engine& engine, Device& device, std::unique_ptr<memory::AddressSpace> space,
                 EventSink& events, std::span<std::byte> first_arena)
    : engine_(engine),
      device_(device),
      events_(events),
      arenas_{first_arena},
      doorbell_(*reinterpret_cast<queue::Doorbell*>(locate({}, sizeof(queue::Doorbell)))),
      memory_(std::move(space)),
      services_{memory_, engine.core().requests, device.transport_counters()} {
  engine.attach(*this);
}

Session::~Session() { memory_.drain(); }

std::byte* Session::locate(const queue::Place& place, std::size_t size) const {
  require(place.arena < arenas_.size(), EINVAL);
  const std::span<std::byte> arena = arenas_[place.arena];
  require(place.offset % queue::cache_line == 0 && place.offset <= arena.size() &&
              size <= arena.size() - place.offset,
          EINVAL);
  return arena.data() + place.offset;
}

/// Finishes the copies under way and makes their completions visible.
void Session::quiesce() {
  engine_.read_clock();
  memory_.drain();
  engine_.settle();
  engine_.publish();
}

bool Session::answer_doorbell() {
  return doorbell_.collect([this](queue::Handle handle) {
    if (QueuePair* queue_pair = queue_pairs_.find(handle)) queue_pair->needs_attention();
  });
}

queue::Created Session::handle(const queue::CreateDomain& /*request*/) {
  return {domains_.create()};
}

queue::Done Session::handle(const queue::DestroyDomain& request) {
  require(!domains_.at(request.handle).is_in_use(), EBUSY);
  domains_.destroy(request.handle);
  return {};
}

queue::Created Session::handle(const queue::RegisterRegion& request) {
  constexpr unsigned supported = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                 IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
  Shared& domain = domains_.at(request.domain);
  const memory::Region region{transport::DomainId{request.domain}, request.address, request.iova,
                              request.length, request.access};
  require((request.access & ~supported) == 0, EOPNOTSUPP);
  require(region.is_valid(), EINVAL);
  require(memory_.regions().size() < limits::regions, ENOMEM);
  const std::uint32_t key = memory_.regions().add(region, engine_.core().random);
  domain.acquire();
  return {key};
}

queue::Done Session::handle(const queue::DeregisterRegion& request) {
  quiesce();
  const auto region = memory_.regions().remove(request.handle);
  if (!region) os::fail(EINVAL, "no such region");
  domains_.at(static_cast<queue::Handle>(region->domain)).release();
  return {};
}

queue::Created Session::handle(const queue::CreateCompletionQueue& request) {
  require(request.entries > 0 && request.entries <= limits::completion_queue_depth, EINVAL);
  std::byte* ring = locate(request.ring, queue::completion_ring_shape(request.entries).bytes());
  return {completion_queues_.create(engine_.core(), events_, request, ring)};
}

queue::Destroyed Session::handle(const queue::DestroyCompletionQueue& request) {
  const CompletionQueue& completions = completion_queues_.at(request.handle);
  require(!completions.is_in_use(), EBUSY);
  const queue::Destroyed destroyed = completions.recall_events();
  completion_queues_.destroy(request.handle);
  return destroyed;
}

queue::CreateQueuePair::Reply Session::handle(const queue::CreateQueuePair& request) {
  require(request.type == IBV_QPT_RC, EOPNOTSUPP);
  require(queue::is_within_limits(request.capacity), EINVAL);
  const QueuePair::Parts parts{
      .core = engine_.core(),
      .device = device_,
      .services = services_,
      .domain = domains_.at(request.domain),
      .send_completions = completion_queues_.at(request.send_completions),
      .receive_completions = completion_queues_.at(request.receive_completions),
      .events = events_,
      .send_ring = locate(request.send_ring, queue::send_ring_shape(request.capacity).bytes()),
      .receive_ring =
          locate(request.receive_ring, queue::receive_ring_shape(request.capacity).bytes())};
  const queue::Handle handle = queue_pairs_.create(parts, request);
  return {handle, static_cast<std::uint32_t>(queue_pairs_.at(handle).number())};
}

queue::Done Session::handle(const queue::ModifyQueuePair& request) {
  QueuePair& queue_pair = queue_pairs_.at(request.handle);
  quiesce();
  queue_pair.modify(request.attributes, request.mask);
  quiesce();  // a flush is visible by the time that the call returns
  return {};
}

ibv_qp_attr Session::handle(const queue::QueryQueuePair& request) const {
  return queue_pairs_.at(request.handle).attributes();
}

queue::Destroyed Session::handle(const queue::DestroyQueuePair& request) {
  const QueuePair& queue_pair = queue_pairs_.at(request.handle);
  quiesce();
  const queue::Destroyed destroyed = queue_pair.recall_events();
  queue_pairs_.destroy(request.handle);
  return destroyed;
}

}  // namespace spindrift::engine
