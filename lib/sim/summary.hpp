// The figures of a run. doc/simulator.md defines each.
#pragma once

#include <optional>
#include <vector>

#include "sim/results.hpp"
#include "sim/scenario.hpp"

namespace spindrift::sim {

struct Spread {
  double mean = 0;
  double median = 0;
  double p95 = 0;
  double p99 = 0;
  double p999 = 0;
  double most = 0;

  /// Gives nothing for no values.
  static std::optional<Spread> of(std::vector<double> values);
};

struct TrafficSummary {
  std::size_t messages = 0;
  std::size_t unfinished = 0;
  std::size_t failed = 0;
  std::optional<Duration> last_completion{};
  double gigabits = 0;
  std::vector<double> gigabits_by_connection{};
  std::optional<double> jain_index{};
  std::vector<double> completions_ns{};  // sorted
  std::optional<Spread> slowdown{};
};

/// Over equal steps of time.
struct Series {
  std::vector<Duration> ends;
  std::vector<std::vector<double>> gigabits_by_traffic;
  std::vector<std::vector<double>> gigabits_by_top_switch;
  std::vector<double> deepest_queue;
};

struct Summary {
  Summary(const Scenario& scenario, const Results& results);

  std::vector<TrafficSummary> by_traffic;
  TrafficSummary total;
  Duration wire_minimum{};
  double utilisation = 0;
  double resent_share = 0;
  std::optional<Spread> round_trip_ns;
  std::optional<Spread> queue_bytes;
  Series series;
};

}  // namespace spindrift::sim
