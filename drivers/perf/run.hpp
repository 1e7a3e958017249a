// This is one end of one run. It has a thread for each core, which polls until it is destroyed.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <thread>

#include "perf/traffic.hpp"
#include "runtime/paused_clock.hpp"

namespace spindrift::perf {

struct SetupCost {
  Duration time{};
  std::int64_t heap_bytes = 0;
};

class Run : NonMovable {
 public:
  Run(Backend& backend, const Settings& settings, std::uint64_t seed, Side side);
  ~Run();

  const Plan& plan() const { return plan_; }
  PeerInfo peer_info() const;
  void connect(const PeerInfo& peer);
  /// This covers making the engine, and making and connecting its queue pairs.
  const SetupCost& setup_cost() const { return setup_cost_; }

  void start();
  /// Sums over all cores. Throws what any of them has failed with.
  Tally tally();

 private:
  struct alignas(64) Worker {
    runtime::PausedClock clock;
    std::atomic<bool> is_asked = false;  // While it is false, the next two keep still.
    Tally answer;
    std::exception_ptr failure;
    std::thread thread;
  };

  void at_a_cost(auto&& step);
  void work(CoreIndex core);
  void poll_until_asked(CoreIndex core, Tally& tally);

  Backend& backend_;
  Plan plan_;
  std::deque<Worker> workers_;
  std::vector<net::Clock*> clocks_;
  std::unique_ptr<Traffic> traffic_;
  SetupCost setup_cost_;
  RealTime started_;
  std::atomic<bool> is_over_ = false;
};

}  // namespace spindrift::perf
