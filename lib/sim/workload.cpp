#include "sim/workload.hpp"

#include <algorithm>

#include "base/refusal.hpp"

namespace spindrift::sim {
namespace {

using Pattern = Traffic::Pattern;

/// An address's upper half names the connection, counting from 1, so a store tells whose it is.
constexpr std::uint64_t address_of(std::uint32_t connection) {
  return (std::uint64_t{connection} + 1) << 32;
}

/// A request's id has its connection, and below that its message or this.
constexpr std::uint32_t a_receive = UINT32_MAX;
constexpr std::uint64_t id_of(std::uint32_t connection, std::uint32_t message) {
  return std::uint64_t{connection} << 32 | message;
}

constexpr std::size_t most_connections_on_a_route = 64;

/// The usual 67 ms, or more on a fabric that needs it.
std::uint8_t timeout_for(const fabric::Conditions& fabric) {
  std::uint8_t timeout = ConnectionOptions{}.timeout;
  while (4096ns * (1 << timeout) < 8 * (fabric.base_round_trip() + 2 * fabric.jitter)) ++timeout;
  return timeout;
}

std::uint32_t depth_of(const Traffic& traffic) {
  return traffic.pattern == Pattern::poisson ? 1 : traffic.depth;
}

}  // namespace

Workload::Node::Node(Workload& workload, Host& its_host, std::uint32_t entries)
    : host(its_host),
      application(workload.world_, host,
                  {.permits =
                       [&workload](const memory::Copy& copy) {
                         if (copy.kind != memory::Copy::Kind::fetch) workload.on_stored(copy);
                         return true;
                       },
                   .is_backed = false}),
      completions(application, entries),
      key(application.register_memory(address_of(0), address_of(1U << 24))) {}

Workload::Connection::Connection(const Route& its_route, Node& from, Node& to, std::uint32_t depth)
    : route(its_route),
      sender(from.application, {.depth = depth, .completions = &from.completions}),
      receiver(to.application, {.depth = depth, .completions = &to.completions}),
      room(depth) {}

Workload::Workload(const Scenario& scenario, const Plan& plan, World& world, Instant start)
    : scenario_(scenario),
      world_(world),
      start_(start),
      delivered_by_traffic_(scenario.traffic.size()) {
  std::vector<std::uint64_t> most_completions(scenario.fabric.topology.hosts, 1);
  for (const Route& route : plan.routes) {
    const Traffic& traffic = scenario.traffic[route.traffic];
    most_completions[route.from] += depth_of(traffic);
    if (traffic.pattern == Pattern::ring_allreduce) most_completions[route.to] += traffic.depth;
  }
  for (const Plan::Arrival& arrival : plan.arrivals) {
    ++most_completions[plan.routes[arrival.route].from];
    agenda_.add(start + arrival.time, {arrival.route, arrival.size});
  }
  for (const std::uint64_t entries : most_completions) {
    nodes_.emplace_back(*this, world.host(nodes_.size()),
                        std::min<std::uint64_t>(entries, limits::completion_queue_depth));
  }
}

std::uint32_t Workload::open(const Route& route) {
  Connection& connection = connections_.emplace_back(route, nodes_[route.from], nodes_[route.to],
                                                     depth_of(scenario_.traffic[route.traffic]));
  sim::connect(connection.sender, connection.receiver,
               {.mtu = scenario_.device.attachment.mtu, .timeout = timeout_for(scenario_.fabric)});
  world_.rouse(nodes_[route.from].host);
  world_.rouse(nodes_[route.to].host);
  return static_cast<std::uint32_t>(connections_.size() - 1);
}

void Workload::connect(const Route& route) {
  const std::uint32_t index = open(route);
  const Traffic& traffic = scenario_.traffic[route.traffic];
  if (traffic.pattern == Pattern::poisson) return;
  const Duration phase = world_.random().up_to(traffic.interval.value_or(Duration{}));
  agenda_.add(start_ + traffic.start + phase, {index});
  if (traffic.pattern != Pattern::ring_allreduce) return;
  const auto hosts = static_cast<std::uint32_t>(traffic.from.size());
  connections_[index].next = route.from == traffic.from.back() ? index + 1 - hosts : index + 1;
  for (std::uint32_t count = 0; count < traffic.depth; ++count) post_receive(index);
}

void Workload::on_time() {
  while (agenda_.next() <= world_.now()) follow(agenda_.take());
}

void Workload::follow(const Cue& cue) {
  if (cue.flow_size) return offer(connection_for_flow(cue.connection), *cue.flow_size);
  const Traffic& traffic = traffic_of(connections_[cue.connection]);
  if (traffic.interval) {
    if (offer_next(cue.connection) && connections_[cue.connection].offered < traffic.messages)
      agenda_.add(world_.now() + *traffic.interval, cue);
    return;
  }
  const std::uint32_t at_once = traffic.pattern == Pattern::ring_allreduce ? 1 : traffic.depth;
  for (std::uint32_t count = 0; count < at_once; ++count) offer_next(cue.connection);
}

/// A flow has a queue pair to itself, so that a short one does not wait behind a long one. Under
/// overload they would grow without end, and flows share them.
std::uint32_t Workload::connection_for_flow(std::uint32_t first) {
  std::uint32_t shortest = first;
  std::uint32_t index = first;
  for (std::size_t count = 1; connections_[index].room == 0; ++count) {
    Connection& busy = connections_[index];
    if (busy.waiting.size() < connections_[shortest].waiting.size()) shortest = index;
    if (!busy.next) {
      if (count == most_connections_on_a_route || spare_connections_ == 0) return shortest;
      --spare_connections_;
      busy.next = open(busy.route);
    }
    index = *busy.next;
  }
  return index;
}

bool Workload::offer_next(std::uint32_t index) {
  const Connection& connection = connections_[index];
  const Traffic& traffic = traffic_of(connection);
  const std::uint64_t parts = traffic.pattern == Pattern::ring_allreduce ? traffic.from.size() : 1;
  const std::uint64_t steps = parts > 1 ? 2 * (parts - 1) : 1;
  if (connection.has_failed || connection.offered / steps >= traffic.messages ||
      elapsed() >= traffic.stop.value_or(Duration::max())) {
    return false;
  }
  offer(index, static_cast<std::uint32_t>((traffic.size + parts - 1) / parts));
  return true;
}

void Workload::offer(std::uint32_t index, std::uint32_t size) {
  Connection& connection = connections_[index];
  const auto [traffic, from, to] = connection.route;
  connection.waiting.push_back(static_cast<std::uint32_t>(messages_.size()));
  messages_.push_back({traffic, from, to, size, elapsed()});
  ++connection.offered;
  ++unfinished_;
  post_waiting(index);
}

void Workload::post_waiting(std::uint32_t index) {
  Connection& connection = connections_[index];
  Node& from = nodes_[connection.route.from];
  for (; connection.room > 0 && !connection.waiting.empty(); --connection.room) {
    const std::uint32_t message = connection.waiting.pop_front();
    ibv_sge range{address_of(index), messages_[message].size, from.key};
    ibv_send_wr request{};
    request.wr_id = id_of(index, message);
    request.sg_list = &range;
    request.num_sge = 1;
    request.opcode = traffic_of(connection).pattern == Pattern::ring_allreduce
                         ? IBV_WR_RDMA_WRITE_WITH_IMM
                         : IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {address_of(index), nodes_[connection.route.to].key};
    if (const int error = connection.sender.post(request)) fail(error, "cannot post a message");
    world_.rouse(from.host);
  }
}

void Workload::post_receive(std::uint32_t index) {
  const ibv_recv_wr request{id_of(index, a_receive), nullptr, nullptr, 0};
  if (const int error = connections_[index].receiver.post(request))
    fail(error, "cannot post a receive");
}

void Workload::on_polled(const Host& host) {
  while (const auto completion = nodes_[host.index()].completions.poll())
    on_completion(*completion);
}

void Workload::on_completion(const ibv_wc& completion) {
  const auto index = static_cast<std::uint32_t>(completion.wr_id >> 32);
  const auto number = static_cast<std::uint32_t>(completion.wr_id);
  Connection& connection = connections_[index];
  const bool has_failed = completion.status != IBV_WC_SUCCESS;
  if (number == a_receive) {
    if (has_failed) return;
    post_receive(index);
    offer_next(*connection.next);
    return;
  }
  messages_[number].end = connection.last_completion = elapsed();
  messages_[number].has_failed = has_failed;
  connection.has_failed |= has_failed;
  --unfinished_;
  ++connection.room;
  post_waiting(index);
  const Traffic& traffic = traffic_of(connection);
  if (!traffic.interval && traffic.pattern != Pattern::ring_allreduce &&
      traffic.pattern != Pattern::poisson) {
    offer_next(index);
  }
}

void Workload::on_stored(const memory::Copy& copy) {
  Connection& connection = connections_[(copy.address >> 32) - 1];
  delivered_by_traffic_[connection.route.traffic] += copy.length;
  if (elapsed() >= scenario_.warm_up) connection.delivered += copy.length;
}

void Workload::add_to(Results& results) {
  for (const Connection& connection : connections_) {
    const Traffic& traffic = traffic_of(connection);
    const bool is_busy = connection.room < depth_of(traffic);
    const Duration active = (is_busy ? elapsed() : connection.last_completion) -
                            std::max(traffic.start, scenario_.warm_up);
    results.connections.push_back({connection.route.traffic, connection.route.to,
                                   connection.delivered, std::max(active, Duration{})});
  }
  results.messages = std::move(messages_);
}

}  // namespace spindrift::sim
