// This is one end of one run. Its cores poll from start() until it is destroyed.
#pragma once

#include <deque>
#include <optional>
#include <thread>

#include "node/node.hpp"
#include "perf/adapter.hpp"
#include "perf/traffic.hpp"

namespace spindrift::perf {

struct SetupCost {
  Duration time{};
  std::int64_t heap_bytes = 0;
};

class Run final : net::PortPoller {
 public:
  Run(Port& port, const Settings& settings, std::uint64_t seed, Side side);

  const Plan& plan() const { return plan_; }
  PeerInfo peer_info() const;
  void connect(const PeerInfo& peer);
  /// This covers making the engine, and making and connecting its queue pairs.
  const SetupCost& setup_cost() const { return setup_cost_; }

  void start();
  /// Sums over all cores. Throws what any of them has failed with.
  Tally tally();

 private:
  /// Each core keeps one.
  struct alignas(64) Meter {
    Tally tally;
    Duration busy{};
    RealTime last_burst{};
    bool was_busy = false;
  };

  struct Running {
    explicit Running(node::Node& node) : threads(node.start()) {}
    runtime::CoreRuntime::Threads threads;
  };

  void at_a_cost(auto&& step);
  /// The caller waits on its user and its peer, so under a key a thread stands in for it.
  void serve_handshakes();
  bool pump(CoreIndex core, Instant now) override;
  Instant before_sleep(CoreIndex /*core*/, Instant now) override { return now; }
  Tally tally_on(CoreIndex core);

  Port& port_;
  Plan plan_;
  std::vector<Meter> meters_;
  Adapter adapter_{plan_, *this};
  std::optional<node::Node> node_;
  std::unique_ptr<Traffic> traffic_;
  SetupCost setup_cost_;
  RealTime started_;
  std::optional<Running> running_;
  std::jthread control_thread_;
};

}  // namespace spindrift::perf
