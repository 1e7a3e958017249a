// The applications of a scenario. Each message is an RDMA WRITE or READ, between addresses that
// have no memory behind them. RC takes a queue pair for each connection, and SRD one for each host.
#pragma once

#include <deque>
#include <vector>

#include "fabric/agenda.hpp"
#include "sim/application.hpp"
#include "sim/plan.hpp"
#include "sim/results.hpp"

namespace spindrift::sim {

class Workload : NonMovable {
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
    /// The most that it can have under way.
    struct Needs {
      std::uint64_t completions = 1;
      std::uint64_t srd_requests = 0;
    };

    Node(Workload& workload, Host& its_host, const Needs& needs);

    Host& host;
    Application application;
    Completions completions;
    std::uint32_t key;
    std::optional<Application::QueuePair> srd;
    RingDeque<std::uint32_t> blocked;  // connections that found that one's queue full
  };
  struct Connection {
    Connection(const Route& its_route, std::uint32_t depth) : route(its_route), room(depth) {}

    Route route;
    std::optional<Application::QueuePair> sender;  // none for SRD
    std::optional<Application::QueuePair> receiver;
    RingDeque<std::uint32_t> waiting{};  // messages
    std::uint32_t room;
    std::uint64_t offered = 0;
    std::uint64_t delivered = 0;  // after the warm-up
    std::uint64_t read = 0;       // of those
    Duration last_completion{};
    bool has_failed = false;
    bool is_blocked = false;
    std::optional<std::uint32_t> next_in_ring{};
    std::optional<std::uint32_t> next_on_route{};  // for Poisson flows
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
  int post(Connection& connection, const ibv_send_wr& request);
  void post_receive(std::uint32_t index);
  void on_completion(const ibv_wc& completion);
  void on_stored(const Host& at, const memory::Copy& copy);

  const Scenario& scenario_;
  World& world_;
  Instant start_;
  ConnectionOptions options_;
  std::deque<Node> nodes_;
  std::deque<Connection> connections_;
  fabric::Agenda<Cue> agenda_;
  std::vector<Message> messages_;
  std::vector<std::uint64_t> delivered_by_traffic_;
  std::size_t unfinished_ = 0;
  std::size_t spare_connections_ = 100'000;  // beyond the plan's
};

}  // namespace spindrift::sim
