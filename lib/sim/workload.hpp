// The applications of a scenario. Each message is an RDMA WRITE on an RC queue pair, between
// addresses that have no memory behind them.
#pragma once

#include <deque>
#include <vector>

#include "fabric/agenda.hpp"
#include "sim/application.hpp"
#include "sim/plan.hpp"
#include "sim/results.hpp"

namespace spindrift::sim {

class Workload : Pinned {
 public:
  /// The world has the scenario's hosts. The traffic begins at `start`.
  Workload(const Scenario& scenario, const Plan& plan, World& world, Instant start);

  /// Call for each of the plan's routes, in order.
  void connect(const Route& route);

  Instant next_deadline() const { return agenda_.next(); }
  void on_time();
  void on_polled(const Host& host);
  bool has_ended() const { return agenda_.empty() && unfinished_ == 0; }

  const std::vector<std::uint64_t>& delivered_by_traffic() const { return delivered_by_traffic_; }
  void add_to(Results& results);

 private:
  struct Node {
    Node(Workload& workload, Host& its_host, std::uint32_t entries);

    Host& host;
    Application application;
    Completions completions;
    std::uint32_t key;
  };
  struct Connection {
    Connection(const Route& its_route, Node& from, Node& to, std::uint32_t depth);

    Route route;
    Application::QueuePair sender;
    Application::QueuePair receiver;
    RingDeque<std::uint32_t> waiting{};  // messages
    std::uint32_t room;
    std::uint64_t offered = 0;
    std::uint64_t delivered = 0;  // after the warm-up
    Duration last_completion{};
    bool has_failed = false;
    /// In a ring, the receiver's own. For Poisson flows, another between the same hosts.
    std::optional<std::uint32_t> next{};
  };
  struct Cue {
    std::uint32_t connection;
    std::optional<std::uint32_t> flow_size{};
  };

  Duration elapsed() const { return world_.now() - start_; }
  const Traffic& traffic_of(const Connection& connection) const {
    return scenario_.traffic[connection.route.traffic];
  }
  std::uint32_t open(const Route& route);
  void follow(const Cue& cue);
  std::uint32_t connection_for_flow(std::uint32_t first);
  bool offer_next(std::uint32_t index);
  void offer(std::uint32_t index, std::uint32_t size);
  void post_waiting(std::uint32_t index);
  void post_receive(std::uint32_t index);
  void on_completion(const ibv_wc& completion);
  void on_stored(const memory::Copy& copy);

  const Scenario& scenario_;
  World& world_;
  Instant start_;
  std::deque<Node> nodes_;
  std::deque<Connection> connections_;
  fabric::Agenda<Cue> agenda_;
  std::vector<Message> messages_;
  std::vector<std::uint64_t> delivered_by_traffic_;
  std::size_t unfinished_ = 0;
  std::size_t spare_connections_ = 100'000;  // beyond the plan's
};

}  // namespace spindrift::sim
